package broker_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// copyTree copies file by file, in the order of their names as tar and rsync do, and
// passes over files that vanish. It calls between after each file.
func copyTree(t *testing.T, from string, between func()) (to string) {
	to = t.TempDir()
	must(t, filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		target := filepath.Join(to, path[len(from):])
		var data []byte
		if err == nil && entry.IsDir() {
			return os.MkdirAll(target, 0o750)
		} else if err == nil {
			data, err = os.ReadFile(path)
		}
		if err == nil {
			err = os.WriteFile(target, data, 0o640)
			between()
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
	return to
}

// elsewhere returns a fleet on copies of f's folders and other ports. All join through broker 1.
func (f *fleet) elsewhere(between func()) *fleet {
	moved := &fleet{t: f.t, configs: map[int32]broker.Config{}, running: map[int32]*broker.Node{}}
	for id := range int32(len(f.configs)) {
		cfg := f.configs[id+1]
		cfg.Dir, cfg.Listen, cfg.Raft = copyTree(f.t, cfg.Dir, between), proctest.ReserveAddr(f.t), proctest.ReserveAddr(f.t)
		cfg.Join = moved.configs[1].Raft
		moved.configs[id+1] = cfg
	}
	f.t.Cleanup(func() {
		for _, n := range moved.running {
			_ = n.Close()
		}
	})
	return moved
}

const copiedPartitions = 6

// counter writes 0, 1, 2 and so on, in turn to each partition of a topic.
type counter struct {
	client       *kgo.Client
	acknowledged atomic.Int64
}

func (f *fleet) newCounter() *counter {
	brokertest.CreateTopic(f.t, f.addrs(), "counted", copiedPartitions, map[string]string{"segment.bytes": "16384"})
	return &counter{client: brokertest.Client(f.t, f.addrs(), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))}
}

func (c *counter) write(ctx context.Context) error {
	var records []*kgo.Record
	for i := range int32(copiedPartitions) {
		records = append(records, &kgo.Record{Topic: "counted", Partition: i, Value: fmt.Append(nil, c.acknowledged.Load())})
	}
	err := c.client.ProduceSync(ctx, records...).FirstErr()
	if err == nil {
		c.acknowledged.Add(1)
	}
	return err
}

// expectCounted checks that every partition begins with so many values, and takes writes.
func (f *fleet) expectCounted(values int64) (ends []int64) {
	f.t.Helper()
	ctx := testContext(f.t)
	cl := brokertest.Client(f.t, f.addrs(), kgo.ConsumeTopics("counted"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for i := range int32(copiedPartitions) {
		r, err := cl.ProduceSync(ctx, &kgo.Record{Topic: "counted", Partition: i, Value: []byte("end")}).First()
		must(f.t, err)
		ends = append(ends, r.Offset)
	}
	var read [copiedPartitions]int64
	for ended := 0; ended < copiedPartitions; {
		fetches := cl.PollFetches(ctx)
		must(f.t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if next := &read[r.Partition]; string(r.Value) == fmt.Sprint(*next) {
				*next++
			} else if ended++; string(r.Value) != "end" || *next < values {
				f.t.Fatalf("partition %d has %q after %d of %d values", r.Partition, r.Value, *next, values)
			}
		}
	}
	return ends
}

func grownFleet(t *testing.T, brokers int) *fleet {
	t.Parallel()
	f := newFleet(t, make([]string, brokers)...)
	for id := range int32(brokers - 1) {
		f.start(id + 2)
	}
	f.rest(brokers)
	return f
}

func TestAClusterComesBackFromColdCopiesAtOtherAddresses(t *testing.T) {
	f := grownFleet(t, 5)
	c := f.newCounter()
	for range 10 {
		must(t, c.write(testContext(t)))
	}
	f.stop(1, 2, 3, 4, 5)
	moved := f.elsewhere(func() {})
	moved.start(1, 2, 3, 4, 5)
	if ends := moved.expectCounted(10); slices.Max(ends) != 10 {
		t.Errorf("the partitions go on at %v", ends)
	}
}

func TestAClusterComesBackFromCopiesMadeUnderLoad(t *testing.T) {
	f := grownFleet(t, 3)
	c := f.newCounter()
	for range 10 {
		must(t, c.write(testContext(t)))
	}
	copies := f.elsewhere(func() { must(t, c.write(testContext(t))) })
	f.stop(1, 2, 3)
	copies.start(1, 2, 3)
	copies.expectCounted(10)
}

func TestARestoredControllerGivesNoIDTwice(t *testing.T) {
	f := grownFleet(t, 1)
	producerID := func(f *fleet) int64 {
		id, _, err := brokertest.Client(t, f.addrs()).ProducerID(testContext(t))
		must(t, err)
		return id
	}
	f.stop(1)
	restored := f.elsewhere(func() {})
	f.start(1)
	forgotten := producerID(f)
	c := f.newCounter()
	must(t, c.write(testContext(t)))
	f.stop(1)

	// A copy made under load can hold partitions that its controller has not heard of.
	later, err := filepath.Glob(filepath.Join(f.configs[1].Dir, "groups", "counted-*"))
	must(t, err)
	for _, dir := range later {
		must(t, os.CopyFS(filepath.Join(restored.configs[1].Dir, "groups", filepath.Base(dir)), os.DirFS(dir)))
	}
	restored.start(1)
	if id := producerID(restored); id == forgotten {
		t.Errorf("a second producer has the id %d", id)
	}
	restored.newCounter()
	if ends := restored.expectCounted(0); len(later) != copiedPartitions || slices.Max(ends) != 0 {
		t.Errorf("beside %d old folders, the new topic's partitions begin at %v", len(later), ends)
	}
	if kept, _ := filepath.Glob(filepath.Join(restored.configs[1].Dir, "groups", "counted-*")); len(kept) != 2*copiedPartitions {
		t.Errorf("the old folders are not kept beside the new: %v", kept)
	}
}

func TestCopiesBesideTheirOriginalsDisturbNothing(t *testing.T) {
	f := grownFleet(t, 3)
	c := f.newCounter()
	must(t, c.write(testContext(t)))
	copies := f.elsewhere(func() {})

	// Without broker 1's copy, the other two know only the originals' addresses.
	var refused atomic.Int32
	var starts sync.WaitGroup
	defer starts.Wait()
	for _, id := range []int32{2, 3} {
		starts.Go(func() {
			defer refused.Add(1)
			n, err := broker.Start(testContext(t), copies.configs[id])
			if err == nil {
				_ = n.Close()
			}
			if want := fmt.Sprint("another process that runs as broker ", id); !mentions(err, want) {
				t.Errorf("the copy of broker %d started with %v", id, err)
			}
		})
	}
	wait.For(t, "the copies to be refused", func() bool {
		must(t, c.write(testContext(t)))
		return refused.Load() == 2
	})

	// Together they are a cluster of their own, or are refused.
	for id := range copies.configs {
		starts.Go(func() {
			if n, err := broker.Start(testContext(t), copies.configs[id]); err == nil {
				t.Cleanup(func() { _ = n.Close() })
			}
		})
	}
	starts.Wait()
	must(t, c.write(testContext(t)))
	f.stop(1, 2, 3)
	f.start(1, 2, 3)
	listed, err := admin(t, f.addrs()).ListBrokers(testContext(t))
	must(t, err)
	for _, b := range listed {
		if addr := fmt.Sprint(b.Host, ":", b.Port); addr != f.configs[b.NodeID].Listen {
			t.Errorf("clients of broker %d are sent to %s", b.NodeID, addr)
		}
	}
	f.expectCounted(c.acknowledged.Load())
}

func mentions(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }
