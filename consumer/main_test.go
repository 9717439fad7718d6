package consumer_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// The tests and examples share a cluster, and these clients of it.
var (
	brokers []string
	admin   *kadm.Client
	writer  *producer.Producer
)

func TestMain(m *testing.M) {
	if err := runWithCluster(m); err != nil {
		log.Fatal(err)
	}
}

func runWithCluster(m *testing.M) (err error) {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "consumer-test-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	cluster, err := broker.StartCluster(ctx, broker.ClusterConfig{Dir: dir})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	brokers = cluster.Addrs()
	cl, err := client.Connect(ctx, client.Config{Brokers: brokers})
	if err != nil {
		return err
	}
	defer cl.Close()
	admin = kadm.NewClient(cl)
	// A refresh of its metadata must not bring back a topic that a test has deleted.
	if writer, err = producer.New(ctx, producer.Config{Brokers: brokers, NoAutoCreate: true}); err != nil {
		return err
	}
	m.Run()
	return writer.Close()
}

// epoch is the time of offset 0 in a fixture. Each offset is a second later.
var epoch = time.Now().Add(-time.Hour).Truncate(time.Second)

// A fixture is a topic, and a group of the same name.
type fixture struct {
	*testing.T
	ctx     context.Context
	name    string
	written []int
	brokers []string
	admin   *kadm.Client
}

func newFixture(t *testing.T, partitions int32, records int) *fixture {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
	t.Cleanup(cancel)
	f := &fixture{T: t, ctx: ctx, name: rand.Text(), written: make([]int, partitions), brokers: brokers, admin: admin}
	brokertest.CreateTopic(t, brokers, f.name, partitions, nil)
	f.write(records)
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// write adds n records to each partition. A record's value is its offset.
func (f *fixture) write(n int) {
	f.Helper()
	for partition, first := range f.written {
		for offset := first; offset < first+n; offset++ {
			writer.SendAsync(f.ctx, producer.Message{
				Topic: f.name, Partition: new(int32(partition)),
				Value: []byte(strconv.Itoa(offset)), Time: epoch.Add(time.Duration(offset) * time.Second),
			}, nil)
		}
		f.written[partition] += n
	}
	f.must(writer.Flush(f.ctx))
}

func (f *fixture) partition(n int32) consumer.TopicPartition {
	return consumer.TopicPartition{Topic: f.name, Partition: n}
}

func (f *fixture) open(cfg consumer.Config) *consumer.Consumer {
	f.Helper()
	cfg.Brokers = f.brokers
	cfg.MaxPollRecords = cmp.Or(cfg.MaxPollRecords, 1)
	if cfg.Partitions == nil {
		cfg.Topics = []string{f.name}
		if !cfg.NoGroup {
			cfg.Group = f.name
		}
	}
	c, err := consumer.New(f.ctx, cfg)
	f.must(err)
	f.Cleanup(func() { f.must(c.Close()) })
	return c
}

// next polls a consumer whose MaxPollRecords is 1.
func (f *fixture) next(c *consumer.Consumer) consumer.Record {
	f.Helper()
	records, err := c.Poll(f.ctx)
	f.must(err)
	return records[0]
}

func (f *fixture) expect(c *consumer.Consumer, offsets ...int64) {
	f.Helper()
	for _, want := range offsets {
		if r := f.next(c); r.Offset != want || string(r.Value) != strconv.FormatInt(want, 10) {
			f.Fatalf("got offset %d holding %s, want %d", r.Offset, r.Value, want)
		}
	}
}

// committed returns the group's offset for partition 0, or -1.
func (f *fixture) committed() int64 {
	f.Helper()
	return f.stored().At
}

func (f *fixture) stored() kadm.Offset {
	f.Helper()
	offsets, err := f.admin.FetchOffsets(f.ctx, f.name)
	f.must(err)
	if offset, ok := offsets.Lookup(f.name, 0); ok {
		return offset.Offset
	}
	return kadm.Offset{At: -1}
}

func (f *fixture) expectCommitted(want int64) {
	f.Helper()
	if got := f.committed(); got != want {
		f.Fatalf("the group's offset is %d, want %d", got, want)
	}
}

// inBothModes runs test on one partition, in a group and assigned.
func inBothModes(t *testing.T, records int, test func(*fixture, consumer.Config)) {
	t.Parallel()
	t.Run("group", func(t *testing.T) { test(newFixture(t, 1, records), consumer.Config{}) })
	t.Run("assigned", func(t *testing.T) {
		f := newFixture(t, 1, records)
		test(f, consumer.Config{Partitions: []consumer.TopicPartition{f.partition(0)}})
	})
}
