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

// snapshotChunkBytes bounds one call of a snapshot or a backlog, unless one entry is larger.
const snapshotChunkBytes = 1 << 20

// snapshotHeader follows the envelope in every call of a snapshot.
type snapshotHeader struct {
	// Attempt ties the calls to their callSnapshotBegin.
	Attempt uint64
	// Token is the same for attempts that can resume one another.
	Token uint64
	// Offset is the first offset of the sender's log, whose first index is in
	// the envelope.
	Offset int64
	// Intact is the sender's first index that no rewrite has touched.
	Intact uint64
	// Paired says that the sender cannot commit without the receiver. An empty receiver may then have
	// acknowledged more than the snapshot holds.
	Paired bool
}

func newToken() uint64 { return rand.Uint64() }

// outgoingSnapshot sends a follower all that the leader holds through a committed entry: the log, and then
// a checkpoint.
type outgoingSnapshot struct {
	*leaderTerm
	to   *follower
	head []byte
}

// errDeposed ends a snapshot whose receiver is in a later term.
type errDeposed struct{ peerStatus }

func (errDeposed) Error() string { return "the follower is in a later term" }

// sendSnapshot sends a snapshot, and retains the log from resume on, where Raft continues afterwards.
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
		c.to.retainedAt.clear()
		return err
	}
	if began.Index <= bounds.FirstIndex {
		c.to.snapshotBytes.Store(0)
	}
	if began.Presence == replicaEmpty && !header.Paired {
		if err := c.commitWithoutFollower(); err != nil {
			c.to.retainedAt.clear()
			return err
		}
	}
	state, err := r.capture()
	if err != nil {
		return err
	}
	r.logger.Info("sending a snapshot", "follower", c.to.node, "through", state.index)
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

// commitWithoutFollower commits a no-op without the empty follower. That proves that we are the current
// leader. It also puts all that the follower acknowledged before it lost its data inside the snapshot, so
// that it can safely vote again.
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
		// Retention may have chosen what to drop before retain. A read skips what is gone, and the
		// receiver would mistake the hole for compaction.
		if from < c.r.store.Bounds().FirstIndex {
			return errors.New("entries were dropped before they could be sent")
		}
		if len(v.Entries) == 0 {
			break
		}
		if c.withholdsFrom(c.to.node, v.Entries) {
			c.to.retainedAt.clear()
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

// awaitRate waits until the copy rate allows body. With many snapshots in flight that can exceed
// snapshotIdleTimeout, so it sends empty calls as a keep-alive.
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
			c.to.retainedAt.mark()
			if _, err := c.call(callSnapshotState, c.head); err != nil {
				return err
			}
		}
	}
}
