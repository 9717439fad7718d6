package delayq

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
)

// ConfirmWith sets a function that calls Partition.Confirm on the target's leader, on whichever
// broker that is. Without one, a staged record is deleted once a majority of the target's replicas
// hold it, whatever the target's MinInSync. It must be called before Run.
func (q *Queue) ConfirmWith(confirm func(context.Context) error) { q.confirm = confirm }

// confirmer finds the last cursor that MinInSync replicas of the target hold. It asks
// in the background, since a seal must not wait for the answer.
type confirmer struct {
	*Queue
	asking    atomic.Bool
	asks      sync.WaitGroup
	confirmed atomic.Pointer[[]byte]
}

// latest returns the newest cursor whose records may be deleted from the staging partition, given
// the target's committed cursor.
func (c *confirmer) latest(ctx context.Context, committed []byte) (confirmed []byte) {
	// A commit already satisfies a MinInSync of 2, since a majority of two or more replicas is at
	// least two.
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
			if c.confirm(ctx) == nil { // after a failure, the next call of latest asks again
				c.confirmed.Store(&committed)
			}
		})
	}
	return confirmed
}
