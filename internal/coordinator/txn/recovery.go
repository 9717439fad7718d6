package txn

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
)

// retiredAtOnce is how many ids of a shard are retired together, so that they share syncs.
const retiredAtOnce = 256

// Retire applies State.Retire to the ids of a shard that this broker leads. A tenure retires
// each id once for each recovery, so a call that was cut short is taken up by the next.
func (c *Coordinator) Retire(ctx context.Context, shard int32, recovery int) error {
	if shard < 0 || int(shard) >= len(c.shards) {
		return fmt.Errorf("there is no shard %d", shard)
	}
	t := c.shards[shard].tenure.Load()
	states, served := c.shards[shard].list(ctx)
	if t == nil || !served {
		return errNotCoordinator
	}
	var retiring errgroup.Group
	retiring.SetLimit(retiredAtOnce)
	for id := range states {
		if last, _ := t.retired.Load(id); last != recovery {
			retiring.Go(func() error {
				_, err := t.do(ctx, id, state.State.Retire)
				if err == nil {
					t.retired.Store(id, recovery)
				}
				return err
			})
		}
	}
	return retiring.Wait()
}

// Unmarked is a producer's transaction in one Raft group.
type Unmarked struct {
	Producer int64  `json:"producer"`
	Group    uint64 `json:"group"`
}

// Owed returns, for each shard that this broker leads, the markers that it will write.
func (c *Coordinator) Owed(ctx context.Context) map[int32][]Unmarked {
	owed := map[int32][]Unmarked{}
	for i, s := range c.shards {
		t := s.tenure.Load()
		states, served := s.list(ctx)
		if t == nil || !served || t.lead.Confirm(ctx) != nil {
			continue
		}
		all := []Unmarked{}
		for _, s := range states {
			for _, p := range s.Open {
				all = append(all, Unmarked{s.Producer.ID, p.Group})
			}
			for _, p := range s.Ending {
				all = append(all, Unmarked{s.Marked.ID, p.Group})
			}
		}
		owed[int32(i)] = all
	}
	return owed
}
