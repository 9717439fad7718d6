package txn

import (
	"context"
	"errors"

	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
)

// Abort applies State.Abort to whichever id of a shard has the producer, and returns once that is
// committed. held is false if the shard will write no marker for that transaction.
func (c *Coordinator) Abort(ctx context.Context, index int32, from state.Producer, p state.Partition) (held bool, err error) {
	l, states, err := c.list(ctx, index)
	if err != nil {
		return false, err
	}
	for id, s := range states {
		if s.Producer.ID != from.ID && s.Marked.ID != from.ID {
			continue
		}
		_, _, err := c.do(ctx, id, func(s state.State, in state.Input) (*state.Change, error) { return s.Abort(in, from, p) })
		if !errors.Is(err, state.ErrNotHeld) {
			return true, err
		}
	}
	if l.Confirm(ctx) != nil {
		return false, shard.ErrNotCoordinator
	}
	return false, nil
}
