package txn

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// findRoom refuses a change that the shard has no room for. It needs mu.
func (t *tenure) findRoom(id string, before state.State, c *state.Change) error {
	limit := t.shard.coordinator.maxShardBytes
	var full bool
	switch {
	case t.proposed-t.shard.applied.Load() > MaxShardBacklogBytes:
		return kafkaerr.New(kerr.CoordinatorLoadInProgress, "the coordinator has too many writes waiting to commit")
	case before.Phase == state.Unknown:
		// Freeing more than the id takes brings a full shard back to the mark, and
		// the room above that lets steady producers keep their likely partitions.
		size, mark := before.With(c).Bytes(id), limit/16*15
		freed, err := t.dropIdle(min(2*size, t.bytes+size-mark))
		if err != nil {
			return err
		}
		full = t.bytes >= limit && freed < size
	case len(c.Add) > 0 && !c.Decide:
		full = t.bytes >= 2*limit
	}
	if full {
		return kafkaerr.New(kerr.PolicyViolation, "the transactional id's shard is full, with %d ids in %d bytes", len(t.entries), t.bytes)
	}
	return nil
}

// dropIdle drops the longest-idle ids until it has freed some bytes, or none is left.
func (t *tenure) dropIdle(wanted int) (freed int, err error) {
	for freed < wanted && t.idle.Len() > 0 {
		id := t.idle.Front().Value.(string)
		dropped := t.entries[id].State
		proposal, err := t.propose(id, new(state.Change))
		if err != nil {
			return freed, err
		}
		t.put(id, state.State{}, proposal)
		t.lastDrop, t.dropped, freed = proposal, t.dropped+1, freed+dropped.Bytes(id)
		t.dropLog.Do(func() {
			t.shard.logger.Warn("dropping the longest-idle transactional ids, since the shard is near its limit",
				"id", id, "idle_since", time.UnixMilli(dropped.Updated), "so_far", t.dropped)
		})
	}
	return freed, nil
}
