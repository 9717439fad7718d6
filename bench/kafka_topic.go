package bench

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/client"
)

const (
	// defaultBatchBytes fits the default topic limit of Kafka and of Raftwood.
	defaultBatchBytes = 1_000_000

	setUpTimeout    = time.Minute
	tearDownTimeout = 10 * time.Second
)

func batchBytes(s Scenario) int { return max(defaultBatchBytes, s.Size+batchOverhead) }

// A kafkaTopic is the topic of one run.
type kafkaTopic struct {
	admin *kadm.Client
	name  string
}

// create returns once every partition has a leader that serves. It fills in
// s.Replicas.
func (t kafkaTopic) create(ctx context.Context, s *Scenario) error {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	if s.Replicas == 0 {
		brokers, err := t.admin.ListBrokers(ctx)
		if err != nil {
			return fmt.Errorf("list brokers: %w", err)
		}
		s.Replicas = min(3, len(brokers))
	}
	settings := map[string]*string{}
	if limit := batchBytes(*s); limit > defaultBatchBytes {
		settings["max.message.bytes"] = new(strconv.Itoa(limit))
	}
	for name, value := range s.Settings {
		settings[name] = &value
	}
	resp, err := t.admin.CreateTopic(ctx, int32(s.Partitions), int16(s.Replicas), settings, t.name)
	if err != nil && resp.ErrMessage != "" {
		return fmt.Errorf("create a topic: %s", resp.ErrMessage)
	}
	if err != nil {
		return fmt.Errorf("create a topic: %w", err)
	}
	_, err = t.ends(ctx, s.Partitions)
	return err
}

// ends returns the readable end of each partition.
func (t kafkaTopic) ends(ctx context.Context, partitions int) ([]int64, error) {
	ends := make([]int64, partitions)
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

// delete goes ahead even if ctx has ended.
func (t kafkaTopic) delete(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tearDownTimeout)
	defer cancel()
	if _, err := t.admin.DeleteTopic(ctx, t.name); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return fmt.Errorf("the topic %s is left behind: %w", t.name, err)
	}
	return nil
}
