package replicas

import (
	"iter"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/tiermsg"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/partition/remote"
)

// remoteLog returns the partition's part of the object store, or nil without one. Every topic gets
// it, since tiering can be turned on while the partition is open.
func (r *replica) remoteLog() *remote.Log {
	cfg := &r.set.cfg
	if cfg.Tier == nil || r.target != nil {
		return nil
	}
	prefix := remote.Prefix(cfg.Host.ClusterID(), r.topic.Load().ID, r.index)
	return cfg.Tier.Log(prefix, func() (uint64, error) { return cfg.Owner(r.topic.Load()) })
}

// Tiered describes the local replica of a partition. It is false if there is none, or if the topic
// is not tiered. Only a leader knows of uploads that are pending or fail.
func (s *Set) Tiered(topic string, index int32) (tiermsg.Partition, bool) {
	r, p, err := s.find(topic, index)
	if err != nil || !r.topic.Load().Tiered {
		return tiermsg.Partition{}, false
	}
	return r.describeTiered(p), true
}

// LedTiered yields each tiered partition that this broker leads, with the name of its topic.
func (s *Set) LedTiered() iter.Seq2[string, tiermsg.Partition] {
	return func(yield func(string, tiermsg.Partition) bool) {
		for r := range s.all {
			t, p := r.topic.Load(), r.partition.Load()
			if !t.Tiered || p == nil {
				continue
			}
			if _, err := p.Offsets(-1); err == nil && !yield(t.Name, r.describeTiered(p)) {
				return
			}
		}
	}
}

func (r *replica) describeTiered(p *partition.Partition) tiermsg.Partition {
	status := p.TierStatus()
	described := tiermsg.Partition{LocalStart: status.LocalStart, End: status.End}
	described.TieredBytes, described.PendingBytes = status.Bytes, status.PendingBytes
	described.LocalBytes, _ = r.set.cfg.Host.LogBytes(r.Group)
	if status.PendingBytes > 0 && !status.PendingSince.IsZero() {
		described.Lag = max(0, p.Now().Sub(status.PendingSince))
	}
	if status.Err != nil {
		described.Problem = *kafkaerr.Message(status.Err)
	}
	return described
}
