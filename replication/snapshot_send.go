package replication

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/log"
)

// copyChunkBytes bounds one call of a catch-up, unless one entry is larger.
const snapshotChunkBytes = 1 << 20

// copyHeader follows the envelope in every call of a copy.
type snapshotHeader struct {
	// Attempt ties the calls to their callCopyBegin.
	Attempt uint64
	// Token is the same for attempts that can go on from one another.
	Token uint64
	// Offset is the first offset of the sender's log, whose first index is in
	// the envelope.
	Offset int64
	// Intact is the sender's first index that no rewrite has touched.
	Intact uint64
	// Paired says that the sender cannot commit without the receiver. A blank one
	// may then have acknowledged more than the copy holds.
	Paired bool
}

func newToken() uint64 { return rand.Uint64() }

// outgoingCopy sends a follower all that the leader holds through a committed
// entry: the log, and then a checkpoint.
type outgoingSnapshot struct {
	*leaderTerm
	to   *follower
	head []byte
}

// errDeposed ends a copy whose receiver is in a later term.
type errDeposed struct{ peerStatus }

func (errDeposed) Error() string { return "the follower is in a later term" }

// sendCopy keeps the log from resume on, which is where Raft goes on afterwards.
func (t *leaderTerm) sendSnapshot(f *follower, resume uint64) (peerStatus, error) {
	t.r.rewriting.RLock()
	defer t.r.rewriting.RUnlock()
	err := (&outgoingSnapshot{leaderTerm: t, to: f}).send(resume)
	if deposed, ok := errors.AsType[errDeposed](err); ok {
		return deposed.peerStatus, nil
	}
	return peerStatus{OK: err == nil, Term: t.term}, err
}

func (c *outgoingSnapshot) send(resume uint64) error {
	r := c.r
	c.to.reset(r.store.end().index)
	c.to.retain(0)
	bounds := r.store.Bounds()
	withLog := r.cfg.Storage == RecordLog
	c.head = pack(nil, &envelope{Group: r.cfg.ID, Term: c.term, Index: bounds.FirstIndex})
	holders := r.configuration()
	header := snapshotHeader{
		Attempt: newToken(), Token: r.snapshotToken, Offset: bounds.FirstOffset, Intact: bounds.IntactIndex,
		Paired: holders.Paired && holders.isVoter(c.to.node),
	}
	c.head = pack(c.head, &header)
	c.head = slices.Clip(c.head)

	began, err := c.call(callSnapshotBegin, c.head)
	if err != nil {
		c.to.endRetention()
		return err
	}
	if began.Index <= bounds.FirstIndex {
		c.to.snapshotBytes.Store(0)
	}
	if began.Presence == replicaEmpty && !header.Paired {
		if err := c.commitWithoutFollower(); err != nil {
			c.to.endRetention()
			return err
		}
	}
	state, err := r.capture()
	if err != nil {
		return err
	}
	r.logger.Info("sending a copy", "follower", c.to.node, "through", state.index)
	if withLog {
		if err := c.sendEntries(began.Index, state.index+1, resume); err != nil {
			return err
		}
	}
	c.to.retain(resume)
	for chunk := range slices.Chunk(state.encode(), snapshotChunkBytes) {
		if _, err := c.call(callSnapshotState, c.head, chunk); err != nil {
			return err
		}
	}
	if _, err := c.call(callSnapshotEnd, c.head); err != nil {
		return err
	}
	c.to.reset(r.store.end().index)
	c.appendNoOp()
	return nil
}

// outliveAcknowledgements commits an entry without the blank follower. That
// proves this leader current, and puts all that the follower acknowledged in
// its former life inside the copy, so that it can safely vote again.
func (c *outgoingSnapshot) commitWithoutFollower() error {
	l := c.session.Load()
	if l == nil {
		return ErrNotLeader
	}
	p := l.newNoOp()
	if err := l.enqueue(p); err != nil {
		return err
	}
	_, err := p.Committed(c.to.ctx, 0)
	return err
}

func (c *outgoingSnapshot) sendEntries(from, to, resume uint64) error {
	var v log.View
	defer v.Release()
	for from < to {
		c.to.retain(min(from, resume))
		if err := c.r.store.ReadIndex(&v, from, to, snapshotChunkBytes); err != nil {
			c.r.reportDamage(err)
			return err
		}
		// Retention may have decided before keep. A read skips what is gone, and the
		// receiver would take the hole for the work of a rewrite.
		if from < c.r.store.Bounds().FirstIndex {
			return errors.New("entries were dropped before they could be sent")
		}
		if len(v.Entries) == 0 {
			break
		}
		if c.withholdsFrom(c.to.node, v.Entries) {
			c.to.endRetention()
			return errFollowerFull
		}
		head, body := encodeEntries(c.head, v.Entries)
		if _, err := c.call(callSnapshotEntries, head, body...); err != nil {
			return err
		}
		for _, data := range body {
			c.to.snapshotBytes.Add(int64(len(data)) + entryHeaderBytes)
		}
		from = v.Entries[len(v.Entries)-1].Index + 1
		v.Release()
	}
	return nil
}

func (c *outgoingSnapshot) call(kind uint8, head []byte, body ...[]byte) (peerStatus, error) {
	if len(body) > 0 && c.r.hasQuorum(c.isInSync) {
		if err := c.awaitRate(body); err != nil {
			return peerStatus{}, err
		}
	}
	s, err := c.r.host.peers.ask(c.to.ctx, c.to.node, mesh.Bulk, kind, head, body...)
	switch {
	case err != nil:
		return s, err
	case s.Term > c.term:
		return s, errDeposed{s}
	case !s.OK:
		return s, errAbsent
	}
	return s, nil
}

// awaitRate waits until the copy rate allows body. Among many copies that can take
// longer than either side keeps an idle one, so an empty call keeps it alive.
func (c *outgoingSnapshot) awaitRate(body [][]byte) error {
	ctx, cancel := context.WithCancel(c.to.ctx)
	defer cancel()
	allowed := make(chan error, 1)
	go func() { allowed <- c.r.host.peers.throttle(ctx, body...) }()
	for {
		select {
		case err := <-allowed:
			return err
		case <-time.After(c.r.host.cfg.snapshotIdleTimeout / 4):
			c.to.extendRetention()
			if _, err := c.call(callSnapshotState, c.head); err != nil {
				return err
			}
		}
	}
}

// keepLonger renews keep.
func (f *follower) extendRetention() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.retainUntil = time.Now().Add(snapshotIdleTimeout)
}

// release lets go of the log that keep has held.
func (f *follower) endRetention() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.retainUntil = time.Time{}
}
