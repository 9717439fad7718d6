package metrics

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/replication"
)

// The calls between brokers. Their answers are JSON, to which fields are only ever added.
const (
	sampleService = "metrics.sample"
	boundsService = "metrics.bounds"
)

// peerPatience is how long a broker that hangs may hold up the figures of the others.
const peerPatience = time.Second

// askAll returns the answers that the live brokers give in time, by broker id.
func askAll[T any](ctx context.Context, b *Broker, service string) (answers []T) {
	ctx, cancel := context.WithTimeout(ctx, peerPatience)
	defer cancel()
	live := b.Controller.LiveBrokers()
	got := make([]*T, len(live))
	var calls sync.WaitGroup
	for i, peer := range live {
		calls.Go(func() {
			var answer T
			if data, err := b.Host.Call(ctx, peer.ID, service, nil); err == nil && json.Unmarshal(data, &answer) == nil {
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

// Sample is a broker's counters at one moment.
type Sample struct {
	Broker int32
	// Started tells one run of the broker from the next, whose counters start at zero.
	Started time.Time
	// Uptime is on a steady clock, for working out rates.
	Uptime time.Duration

	RecordsIn, BytesIn, RecordsOut, BytesOut uint64
	Requests, Errors                         uint64
	// Produce times every produce request until its answer, which at acks=all follows the commit.
	Produce, Sync Histogram
}

// Samples returns a Sample of each live broker that answers within a second, by id.
func (b *Broker) Samples(ctx context.Context) []Sample {
	return slices.DeleteFunc(askAll[Sample](ctx, b, sampleService), func(s Sample) bool {
		return len(s.Produce.Counts) != len(Bounds)+1 || len(s.Sync.Counts) != len(Bounds)+1 // of another release
	})
}

func (b *Broker) serveSample(context.Context, int32, []byte) ([]byte, error) {
	m := b.Meter
	_, all := m.traffic.read()
	s := Sample{
		Broker: b.Host.ID(), Started: m.started, Uptime: time.Since(m.started),
		RecordsIn: all[recordsIn], BytesIn: all[bytesIn], RecordsOut: all[recordsOut], BytesOut: all[bytesOut],
		Produce: new(timer).read(), Sync: m.syncs.read(),
	}
	for key, took := range m.requests.eachAPI {
		if s.Requests += took.count(); key == kmsg.Produce.Int16() {
			s.Produce = took
		}
	}
	for _, n := range m.requests.eachFailure {
		s.Errors += n
	}
	return json.Marshal(s)
}

// bounds are the offsets between which a partition can be read.
type bounds struct{ Start, End int64 }

// bounds returns those of every partition whose leader answers.
func (b *Broker) bounds(ctx context.Context) map[replication.GroupID]bounds {
	all := map[replication.GroupID]bounds{}
	for _, led := range askAll[map[replication.GroupID]bounds](ctx, b, boundsService) {
		for group, at := range led {
			if at.End >= all[group].End { // two may answer around an election
				all[group] = at
			}
		}
	}
	return all
}

func (b *Broker) serveBounds(context.Context, int32, []byte) ([]byte, error) {
	led := map[replication.GroupID]bounds{}
	for _, t := range b.Controller.Image().Topics() {
		for i, p := range t.Partitions {
			if leader, ok := b.Host.Leader(p.Group); !ok || leader.Node != b.Host.ID() || t.Internal {
				continue
			}
			if replica, err := b.Replicas.Partition(t.Name, int32(i)); err == nil {
				if offsets, err := replica.Offsets(-1); err == nil {
					led[p.Group] = bounds{offsets.Start, offsets.End}
				}
			}
		}
	}
	return json.Marshal(led)
}
