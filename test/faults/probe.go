//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/test/checker"
)

// probeTopic shows what brokers do during a fault. Each prefers to lead one partition.
var probeTopic = checker.Topic{Name: "probe", Partitions: 3}

const (
	acksAll    = -1
	acksLeader = 1

	probePause = 20 * time.Millisecond
)

func batchOf(value []byte) batch.Batch {
	b, _ := batch.Build(batch.None, batch.Producer{ID: -1, Epoch: -1, Sequence: -1}, batch.Record{Time: -1, Value: value})
	return b // only compression can fail
}

// probe makes one attempt to write through one broker.
func (s *scene) probe(id, partition int32, acks int16) error {
	return probeAt(s.network.clients[id].addr(), partition, acks)
}

func probeAt(addr string, partition int32, acks int16) error {
	link := checker.NewLink(addr)
	defer link.Close()
	_, err := link.Produce(probeRequest(partition, acks))
	return err
}

func probeRequest(partition int32, acks int16) *kmsg.ProduceRequest {
	return checker.ProduceRequest(probeTopic.Name, partition, acks, batchOf([]byte("probe")))
}

// probeAll tries each partition once through each of the brokers, side by side.
func (s *scene) probeAll(acks int16, ids ...int32) []error {
	errs := make([]error, len(ids)*int(probeTopic.Partitions))
	var probes sync.WaitGroup
	for i := range errs {
		probes.Go(func() { errs[i] = s.probe(ids[i%len(ids)], int32(i/len(ids)), acks) })
	}
	probes.Wait()
	return errs
}

// awaitWrites returns when each partition has had a new write acknowledged by
// one of the given brokers. It asks all there are: then no client's metadata adds
// to the time, and a leader with a bad disk gets a write to fail on.
func (s *scene) awaitWrites(among ...int32) time.Time {
	s.t.Helper()
	var probes sync.WaitGroup
	defer probes.Wait()
	ctx, cancel := context.WithTimeout(s.t.Context(), waitTimeout)
	defer cancel()
	var partitions []context.Context
	acknowledged := errors.New("acknowledged")
	for partition := range probeTopic.Partitions {
		ctx, end := context.WithCancelCause(ctx)
		defer end(nil)
		partitions = append(partitions, ctx)
		for _, id := range s.network.ids {
			probes.Go(func() {
				for first := true; first || notify.Sleep(ctx, probePause, nil); first = false {
					if s.probe(id, partition, acksAll) == nil && slices.Contains(among, id) {
						end(acknowledged)
					}
				}
			})
		}
	}
	for partition, ctx := range partitions {
		if <-ctx.Done(); context.Cause(ctx) != acknowledged {
			s.note("gave up waiting for writes")
			s.t.Fatalf("brokers %v never took writes to %s-%d", among, probeTopic.Name, partition)
		}
	}
	return time.Now()
}

// probeLeaders returns the probe topic's leaders by partition, and the sum of
// their epochs, which every election raises.
func (s *scene) probeLeaders() (leaders []int32, epochs int) {
	link := checker.NewLink(s.network.addrs()...)
	defer link.Close()
	s.await("the leaders", func() error {
		view, err := link.Describe()
		if err != nil {
			return err
		}
		leaders, epochs = nil, 0
		for _, topic := range view.Topics {
			for _, p := range topic.Partitions {
				if *topic.Topic == probeTopic.Name && p.Leader >= 0 {
					leaders, epochs = append(leaders, p.Leader), epochs+int(p.LeaderEpoch)
				}
			}
		}
		if len(leaders) < int(probeTopic.Partitions) {
			return fmt.Errorf("only %d partitions have one", len(leaders))
		}
		return nil
	})
	return leaders, epochs
}

func (s *scene) expectNoAcknowledgement(acks int16, when string, ids ...int32) {
	if slices.Contains(s.probeAll(acks, ids...), nil) {
		s.t.Fatalf("one of brokers %v acknowledged a write at acks=%d %s", ids, acks, when)
	}
}

func (s *scene) clusterID(id int32) (cluster string) {
	link := checker.NewLink(s.network.clients[id].addr())
	defer link.Close()
	s.await("the cluster's id", func() error {
		view, err := link.Describe()
		if err == nil {
			cluster = *view.ClusterID
		}
		return err
	})
	return cluster
}
