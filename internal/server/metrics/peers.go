package metrics

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/replication"
)

// The calls between brokers. Their answers are JSON, to which fields are only ever added.
var (
	sampleCall = rpc.JSON[rpc.None, clustermsg.Sample]("metrics.sample")
	boundsCall = rpc.JSON[rpc.None, map[replication.GroupID]bounds]("metrics.bounds")
)

// peerTimeout is how long a broker that hangs may hold up the figures of the others.
const peerTimeout = time.Second

// askAll returns the answers that the live brokers give in time, by broker id.
func askAll[T any](ctx context.Context, b *Broker, call rpc.Method[rpc.None, T]) (answers []T) {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	live := b.Controller.LiveBrokers()
	got := make([]*T, len(live))
	var calls sync.WaitGroup
	for i, peer := range live {
		calls.Go(func() {
			if answer, err := call.Call(ctx, b.Host, peer.ID, rpc.None{}); err == nil {
				got[i] = &answer
			}
		})
	}
	calls.Wait()
	for _, answer := range got {
		if answer != nil {
			answers = append(answers, *answer)
		}
	}
	return answers
}

// Samples returns a Sample of each live broker that answers within a second, by id.
func (b *Broker) Samples(ctx context.Context) []clustermsg.Sample {
	return slices.DeleteFunc(askAll(ctx, b, sampleCall), func(s clustermsg.Sample) bool {
		return len(s.Produce.Counts) != len(clustermsg.BucketBounds)+1 || len(s.Sync.Counts) != len(clustermsg.BucketBounds)+1 // of another release
	})
}

func (b *Broker) serveSample(context.Context, rpc.None) (clustermsg.Sample, error) {
	m := b.Meter
	_, all := m.traffic.read()
	s := clustermsg.Sample{
		Broker: b.Host.ID(), Started: m.started, Uptime: time.Since(m.started),
		RecordsIn: all[recordsIn], BytesIn: all[bytesIn], RecordsOut: all[recordsOut], BytesOut: all[bytesOut],
		Produce: new(timer).read(), Sync: m.syncs.read(),
	}
	for key, took := range m.requests.eachAPI {
		if s.Requests += took.Count(); key == kmsg.Produce.Int16() {
			s.Produce = took
		}
	}
	for _, n := range m.requests.eachFailure {
		s.Errors += n
	}
	return s, nil
}

// bounds are the offsets between which a partition can be read.
type bounds struct{ Start, End int64 }

// bounds returns those of every partition whose leader answers.
func (b *Broker) bounds(ctx context.Context) map[replication.GroupID]bounds {
	all := map[replication.GroupID]bounds{}
	for _, led := range askAll(ctx, b, boundsCall) {
		for group, at := range led {
			if at.End >= all[group].End { // two may answer around an election
				all[group] = at
			}
		}
	}
	return all
}

func (b *Broker) serveBounds(context.Context, rpc.None) (map[replication.GroupID]bounds, error) {
	led := map[replication.GroupID]bounds{}
	for _, t := range b.Controller.Image().Topics() {
		for i, p := range t.Partitions {
			if leader, ok := b.Host.Leader(p.Group); !ok || leader.Node != b.Host.ID() || t.Internal {
				continue
			}
			if replica, err := b.Replicas.Partition(t.Name, int32(i)); err == nil {
				if offsets, err := replica.Offsets(-1); err == nil {
					led[p.Group] = bounds{offsets.Start, offsets.HighWatermark}
				}
			}
		}
	}
	return led, nil
}
