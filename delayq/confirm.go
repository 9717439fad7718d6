package delayq

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
)

// ConfirmWith names a function that has the target's leader, wherever it is, call
// partition.Confirm. Without one, a record is forgotten once a majority of the target's
// replicas hold it, whatever its MinInSync. It must be called before Run.
func (q *Queue) ConfirmWith(confirm func(context.Context) error) { q.confirm = confirm }

// confirmer finds the last cursor that MinInSync replicas of the target hold. It asks
// in the background, since a seal must not wait for the answer.
type confirmer struct {
	*Queue
	asking    atomic.Bool
	asks      sync.WaitGroup
	confirmed atomic.Pointer[[]byte]
}

// latest returns the cursor whose records may be forgotten, given the committed one.
func (c *confirmer) latest(ctx context.Context, committed []byte) (confirmed []byte) {
	// Wherever two replicas can be in sync, a majority is at least two.
	if c.confirm == nil || c.admission.Load().minInSync <= 2 {
		return committed
	}
	if last := c.confirmed.Load(); last != nil {
		confirmed = *last
	}
	if !bytes.Equal(confirmed, committed) && c.asking.CompareAndSwap(false, true) {
		c.asks.Go(func() {
			defer c.asking.Store(false)
			ctx, cancel := context.WithTimeout(ctx, commitTimeout)
			defer cancel()
			if c.confirm(ctx) == nil { // or else the next look asks again
				c.confirmed.Store(&committed)
			}
		})
	}
	return confirmed
}
