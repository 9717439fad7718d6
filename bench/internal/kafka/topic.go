// Package kafka puts a load on any cluster that speaks Kafka's protocol.
package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/local"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
)

// The clients that a spec can name.
const (
	// Lean writes and reads batches in place, to leave the CPU to the brokers.
	Lean = "lean"
	// Kgo is franz-go with the SDK's settings.
	Kgo = "kgo"
	// SDK sends with Raftwood's producer, and reads as Lean does.
	SDK = "sdk"
	// Java is Kafka's ProducerPerformance.
	Java = "java"
)

const (
	// BatchOverhead is room for a batch's and a record's framing.
	BatchOverhead = 1 << 10

	// defaultBatchLimit fits the default topic limit of Kafka and of Raftwood.
	defaultBatchLimit = 1 << 20

	clientID = "logbench"

	setUpTimeout    = time.Minute
	deliveryTimeout = 45 * time.Second

	// These let a consumer that has fallen behind take several batches a fetch.
	fetchPartitionBytes = 4 << 20
	fetchBytes          = 16 << 20
)

var errMayNotCreate = errors.New("the user may not create topics whose names start with logbench-")

var wireAcks = map[string]int16{"all": -1, "1": 1, "0": 0}

// BatchBytes is the limit of a batch, which always has room for one record.
func BatchBytes(s load.Spec) int { return max(s.Batch, s.Size+BatchOverhead) }

// Cluster is a [load.System].
type Cluster struct {
	Brokers     []string
	Credentials *credentials.Credentials // nil for none: the environment's are not used
	Processes   *local.Cluster           // if they were started here; node i is broker i+1
}

type topic struct {
	config client.Config
	client *kgo.Client
	admin  *kadm.Client
	name   string
	spec   load.Spec
}

// Named is true of every topic that a Cluster opens.
type Named interface{ Name() string }

func (t *topic) Name() string { return t.name }

// Open returns once every partition has a leader that serves.
func (c Cluster) Open(ctx context.Context, s *load.Spec) (load.Topic, error) {
	if err := chooseClient(s); err != nil {
		return nil, err
	}
	t, err := c.open(ctx, s)
	if err != nil {
		return nil, err
	}
	if s.Pattern == load.Queue {
		if err := (shared{t}).startAtOldest(ctx); err != nil {
			return nil, errors.Join(err, load.Discard(ctx, t))
		}
		return shared{t}, nil
	}
	if c.Processes != nil {
		return killable{t, c.Processes}, nil
	}
	return t, nil
}

func chooseClient(s *load.Spec) error {
	plain := s.Compression == "none" && slices.Contains([]string{load.Produce, load.Consume, load.EndToEnd, load.Queue}, s.Pattern)
	switch {
	case s.Client == "" && plain:
		s.Client = Lean
	case s.Client == "":
		s.Client = Kgo
	case s.Client != Lean && s.Client != Kgo && s.Client != SDK:
		return fmt.Errorf("the client must be %s, %s, %s, %s, http or websocket, not %q", Lean, Kgo, SDK, Java, s.Client)
	case s.Client != Kgo && !plain:
		return fmt.Errorf("the %s client runs only produce, consume, end-to-end and queue, without compression", s.Client)
	}
	return nil
}

func (c Cluster) open(ctx context.Context, s *load.Spec) (*topic, error) {
	config := client.Config{Brokers: c.Brokers, ID: clientID, Credentials: cmp.Or(c.Credentials, new(credentials.Credentials))}
	t := &topic{config: config, name: "logbench-" + strings.ToLower(rand.Text()[:12])}
	admin, err := client.Connect(ctx, t.config)
	if err != nil {
		return nil, err
	}
	t.client, t.admin = admin, kadm.NewClient(admin)
	if err := t.create(ctx, s); errors.Is(err, errMayNotCreate) {
		admin.Close()
		return nil, err
	} else if err != nil {
		return nil, errors.Join(err, load.Discard(ctx, t))
	}
	return t, nil
}

func (t *topic) create(ctx context.Context, s *load.Spec) error {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	if s.Replicas == 0 {
		brokers, err := t.admin.ListBrokers(ctx)
		if err != nil {
			return fmt.Errorf("list brokers: %w", err)
		}
		s.Replicas = min(3, len(brokers))
	}
	t.spec = *s
	settings := map[string]*string{}
	if limit := BatchBytes(*s); limit > defaultBatchLimit {
		settings["max.message.bytes"] = new(strconv.Itoa(limit))
	}
	if s.Pattern == load.Delay && s.DelayBy == "topic" {
		settings["delay.ms"] = new(strconv.FormatInt(s.Delay.Milliseconds(), 10))
	}
	for name, value := range s.Settings {
		settings[name] = &value
	}
	resp, err := t.admin.CreateTopic(ctx, int32(s.Partitions), int16(s.Replicas), settings, t.name)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return errMayNotCreate
	}
	if err != nil && resp.ErrMessage != "" {
		return fmt.Errorf("create a topic: %s", resp.ErrMessage)
	}
	if err != nil {
		return fmt.Errorf("create a topic: %w", err)
	}
	_, err = t.Ends(ctx)
	return err
}

func (t *topic) Sender(ctx context.Context) (load.Sender, error) {
	switch t.spec.Client {
	case Lean:
		return t.leanSender(ctx)
	case SDK:
		return t.sdkSender(ctx)
	}
	return t.kgoSender(ctx)
}

func (t *topic) Receiver(ctx context.Context, _, member int) (load.Receiver, error) {
	var partitions []int32
	for p := member; p < t.spec.Partitions; p += t.spec.Consumers {
		partitions = append(partitions, int32(p))
	}
	if t.spec.Client != Kgo {
		return t.leanReceiver(ctx, partitions)
	}
	return t.kgoReceiver(ctx, partitions)
}

func (t *topic) Ends(ctx context.Context) ([]int64, error) {
	ends := make([]int64, t.spec.Partitions)
	err := client.Retry(ctx, client.Transient, func() error {
		listed, err := t.admin.ListEndOffsets(ctx, t.name)
		if shards, ok := errors.AsType[*kadm.ShardErrors](err); ok {
			return shards.Errs[0].Err
		}
		if err != nil {
			return err
		}
		for partition := range ends {
			end, ok := listed.Lookup(t.name, int32(partition))
			if !ok {
				return kerr.UnknownTopicOrPartition
			}
			if end.Err != nil {
				return end.Err
			}
			ends[partition] = end.Offset
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("find the ends of %s: %w", t.name, err)
	}
	return ends, nil
}

func (t *topic) Delete(ctx context.Context) error {
	defer t.admin.Close()
	if _, err := t.admin.DeleteTopic(ctx, t.name); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return fmt.Errorf("the topic %s is left behind: %w", t.name, err)
	}
	return nil
}

type killable struct {
	*topic
	processes *local.Cluster
}

func (k killable) KillLeader(ctx context.Context) (func(context.Context) error, error) {
	topics, err := k.admin.ListTopics(ctx, k.name)
	if err != nil {
		return nil, err
	}
	node := int(topics[k.name].Partitions[0].Leader) - 1
	if node < 0 {
		return nil, errors.New("the first partition has no leader to kill")
	}
	k.processes.Kill(node)
	return func(ctx context.Context) error { return k.processes.Restart(ctx, node) }, nil
}
