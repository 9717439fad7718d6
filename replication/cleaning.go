package replication

import (
	"context"

	"github.com/raftwood/raftwood/log"
)

// DropHead deletes the whole segments before an index. It stops short of
// entries that are not yet applied, or that a follower is about to be sent.
func (g *Group) DropHead(before uint64) error {
	r := g.acquire()
	if r == nil {
		return ErrBusy
	}
	defer r.release()
	return r.dropHead(before)
}

func (r *replica) dropHead(before uint64) error {
	before = min(before, r.firstIndexNeeded())
	if before <= r.store.Bounds().FirstIndex {
		return nil
	}
	if err := r.saveThrough(before - 1); err != nil {
		return err
	}
	err := r.withReserve(func() error { return r.store.DropHead(before) })
	r.failIfFatal(err)
	return err
}

// Roll seals the last segment of a RecordLog, so that DropHead can delete it while writes go on.
func (g *Group) Roll() error {
	r := g.acquire()
	if r == nil {
		return ErrBusy
	}
	defer r.release()
	err := r.withReserve(r.segments.Roll)
	r.failIfFatal(err)
	return err
}

// firstIndexNeeded returns the first index that is not applied yet, or that a follower still needs.
func (r *replica) firstIndexNeeded() uint64 {
	before := r.appliedIndex.Load() + 1
	if t := r.leaderTerm.Load(); t != nil {
		before = min(before, t.firstIndexNeeded())
	}
	return before
}

// Rewrite rewrites the proposals in a range of sealed segments, as log.Rewrite
// does. It returns ErrBusy while replication needs the range as it is.
func (g *Group) Rewrite(ctx context.Context, from, before uint64, keep func(log.Entry) ([]byte, bool, error)) error {
	r := g.replica.Load()
	if r == nil || r.segments == nil || !r.enter() {
		return ErrBusy
	}
	defer r.release()
	if before > r.firstIndexNeeded() || !r.rewriting.TryLock() {
		return ErrBusy
	}
	defer r.rewriting.Unlock()
	// A snapshot must not resume across a rewrite. It could otherwise hold a key's old value from before,
	// and miss the tombstone that the rewrite removed.
	r.snapshotToken = newToken()
	if err := r.saveThrough(before - 1); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	err := r.segments.Rewrite(ctx, from, before, func(e log.Entry) ([]byte, bool, error) {
		if e.Kind != KindProposal {
			return nil, false, nil
		}
		return keep(e)
	})
	r.reportDamage(err)
	return err
}
