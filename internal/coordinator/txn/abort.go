package txn

import (
	"context"
	"errors"

	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
)

// Abort applies State.Abort to whichever id of a shard has the producer, and returns once that is
// committed. held is false if the shard will write no marker for that transaction. With fence,
// State.Fence is then applied instead.
func (c *Coordinator) Abort(ctx context.Context, index int32, from state.Producer, p state.Partition, fence bool) (held bool, err error) {
	l, states, err := c.list(ctx, index)
	if err != nil {
		return false, err
	}
	for id, s := range states {
		if s.Producer.ID != from.ID && s.Writer().ID != from.ID && s.Marked.ID != from.ID {
			continue
		}
		_, _, err := c.do(ctx, id, func(s state.State, in state.Input) (*state.Change, error) {
			change, err := s.Abort(in, from, p)
			switch held = !errors.Is(err, state.ErrNotHeld); {
			case held:
				return change, err
			case fence:
				return s.Fence(in, from)
			}
			return nil, nil
		})
		if held || err != nil {
			return held, err
		}
	}
	if l.Confirm(ctx) != nil {
		return false, shard.ErrNotCoordinator
	}
	return false, nil
}
