package metrics

import (
	"cmp"
	"maps"
	"slices"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// A census counts partitions by their state, as one broker sees them.
type census struct {
	replicas, outOfSync                      int
	leaders, underReplicated, underMinInSync int
	moving, offline                          int
}

func (b *Broker) census(img *controller.Image) (c census) {
	self := b.Host.ID()
	for _, t := range img.Topics() {
		settings := t.AskedSettings()
		for _, p := range t.Partitions {
			leader, led := b.Host.Leader(p.Group)
			if slices.Contains(p.Replicas, self) {
				c.replicas++
				if !slices.Contains(leader.InSync, self) && slices.Contains(p.TargetReplicas(), self) {
					c.outOfSync++
				}
			}
			if !led {
				c.offline++
			} else if leader.Node == self {
				c.leaders++
				if p.Moving() {
					c.moving++
				}
				if p.UnderReplicated(leader.InSync) {
					c.underReplicated++
				}
				if len(leader.InSync) < p.MinInSync(settings) {
					c.underMinInSync++
				}
			}
		}
	}
	return c
}

// CaughtUp reports whether each of the broker's replicas has a leader that
// counts it as in sync.
func (b *Broker) CaughtUp() bool {
	return b.Controller.HasLeader() && b.census(b.Controller.Image()).outOfSync == 0
}

// topics reports the size of each topic's logs, and its delayed records.
func (s scrape) topics() {
	sizes, pending, overdue := map[string]int64{}, map[string]int64{}, map[string]int64{}
	for _, t := range s.image.Topics() {
		target, staging := delaymsg.Target(t.Name)
		for i, p := range t.Partitions {
			size, held := s.Host.LogBytes(p.Group)
			if !held {
				continue
			}
			sizes[t.Name] += size
			if !staging {
				continue
			}
			if q, err := s.Replicas.Queue(t.Name, int32(i)); err == nil {
				if stats, err := q.Stats(); err == nil { // it fails unless led here
					pending[target] += stats.Pending
					overdue[target] += stats.Overdue
				}
			}
		}
	}
	s.byTopic(logBytes, sizes)
	s.byTopic(delayPending, pending)
	s.byTopic(delayOverdue, overdue)
}

// byTopic names the topics with the largest values, and sums the rest.
func (s scrape) byTopic(f *family, values map[string]int64) {
	named, rest := largest(values, maxTopics, func(v int64) int64 { return v }, cmp.Compare)
	for _, topic := range named {
		s.put(f, float64(values[topic]), topic)
	}
	if len(rest) > 0 {
		var sum int64
		for _, topic := range rest {
			sum += values[topic]
		}
		s.put(f, float64(sum), otherTopics)
	}
}

// largest splits the keys of m after the n largest values. tie keeps the choice
// the same from one scrape to the next.
func largest[K comparable, V any](m map[K]V, n int, size func(V) int64, tie func(a, b K) int) (first, rest []K) {
	keys := slices.Collect(maps.Keys(m))
	if len(keys) <= n {
		return keys, nil
	}
	slices.SortFunc(keys, func(a, b K) int { return cmp.Or(cmp.Compare(size(m[b]), size(m[a])), tie(a, b)) })
	return keys[:n], keys[n:]
}
