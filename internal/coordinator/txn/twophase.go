package txn

import (
	"context"
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
)

// Force applies State.Force, and returns once that is committed.
func (c *Coordinator) Force(ctx context.Context, id string, writer state.Producer, commit bool) error {
	_, _, err := c.do(ctx, id, func(s state.State, in state.Input) (*state.Change, error) { return s.Force(in, writer, commit) })
	return err
}

// Prepared counts the open two-phase transactions in the shards that this broker leads, and
// returns the age of the oldest.
func (c *Coordinator) Prepared() (count int, oldest time.Duration) {
	for index := range c.shards.Len() {
		l, err := c.shards.Lock(index)
		if err != nil {
			continue
		}
		count += len(l.prepared)
		for _, started := range l.prepared {
			oldest = max(oldest, time.Since(time.UnixMilli(started)))
		}
		l.Unlock()
	}
	return count, oldest
}
