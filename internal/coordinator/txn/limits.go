package txn

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// findRoom refuses a change that the shard has no room for. The caller holds the lock.
func (l *leader) findRoom(id string, before state.State, c *state.Change) error {
	if err := l.CheckBacklog(); err != nil {
		return err
	}
	limit := l.coordinator.shardLimit
	var full bool
	switch {
	case before.Phase == state.Unknown:
		// Free up to twice what the new id takes, so that a full shard shrinks back to the mark.
		// The space above the mark lets active producers keep their State.Likely partitions.
		size, mark := before.With(c).Bytes(id), limit/16*15
		freed, err := l.dropIdle(min(2*size, l.bytes+size-mark))
		if err != nil {
			return err
		}
		full = l.bytes >= limit && freed < size
	case len(c.Add) > 0 && !c.Decide:
		full = l.bytes >= 2*limit
	}
	if full {
		return kafkaerr.New(kerr.PolicyViolation, "the transactional id's shard is full, with %d ids in %d bytes", len(l.entries), l.bytes)
	}
	return nil
}

// dropIdle drops the longest-idle ids until it has freed the wanted bytes, or no idle id is left.
func (l *leader) dropIdle(wanted int) (freed int, err error) {
	for freed < wanted && l.idle.Len() > 0 {
		id := l.idle.Front().Value.(string)
		dropped := l.entries[id].State
		proposal, err := l.Propose(state.Encode(state.Record{ID: id, Change: new(state.Change)}))
		if err != nil {
			return freed, err
		}
		l.put(id, state.State{}, proposal)
		l.lastDrop, l.dropped, freed = proposal, l.dropped+1, freed+dropped.Bytes(id)
		l.dropLog.Do(func() {
			l.Logger.Warn("dropping the longest-idle transactional ids, since the shard is near its limit",
				"id", id, "idle_since", time.UnixMilli(dropped.Updated), "so_far", l.dropped)
		})
	}
	return freed, nil
}
