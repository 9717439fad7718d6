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
const copyChunkBytes = 1 << 20

// copyHeader follows the envelope in every call of a copy.
type copyHeader struct {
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
type outgoingCopy struct {
	*tenure
	to   *follower
	head []byte
}

// errDeposed ends a copy whose receiver is in a later term.
type errDeposed struct{ standing }

func (errDeposed) Error() string { return "the follower is in a later term" }

// sendCopy keeps the log from resume on, which is where Raft goes on afterwards.
func (t *tenure) sendCopy(f *follower, resume uint64) (standing, error) {
	t.r.rewriting.RLock()
	defer t.r.rewriting.RUnlock()
	err := (&outgoingCopy{tenure: t, to: f}).send(resume)
	if deposed, ok := errors.AsType[errDeposed](err); ok {
		return deposed.standing, nil
	}
	return standing{OK: err == nil, Term: t.term}, err
}

func (c *outgoingCopy) send(resume uint64) error {
	r := c.r
	c.to.lost(r.store.end().index)
	c.to.keep(0)
	bounds := r.store.Bounds()
	withLog := r.cfg.Storage == RecordLog
	c.head = pack(nil, &envelope{Group: r.cfg.ID, Term: c.term, Index: bounds.FirstIndex})
	holders := r.roster()
	header := copyHeader{
		Attempt: newToken(), Token: r.copyToken, Offset: bounds.FirstOffset, Intact: bounds.IntactIndex,
		Paired: holders.Paired && holders.votes(c.to.node),
	}
	c.head = pack(c.head, &header)
	c.head = slices.Clip(c.head)

	began, err := c.call(callCopyBegin, c.head)
	if err != nil {
		c.to.release()
		return err
	}
	if began.Index <= bounds.FirstIndex {
		c.to.copiedBytes.Store(0)
	}
	if began.Presence == blank && !header.Paired {
		if err := c.outliveAcknowledgements(); err != nil {
			c.to.release()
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
	c.to.keep(resume)
	for chunk := range slices.Chunk(state.encode(), copyChunkBytes) {
		if _, err := c.call(callCopyState, c.head, chunk); err != nil {
			return err
		}
	}
	if _, err := c.call(callCopyEnd, c.head); err != nil {
		return err
	}
	c.to.lost(r.store.end().index)
	c.nudge()
	return nil
}

// outliveAcknowledgements commits an entry without the blank follower. That
// proves this leader current, and puts all that the follower acknowledged in
// its former life inside the copy, so that it can safely vote again.
func (c *outgoingCopy) outliveAcknowledgements() error {
	l := c.lead.Load()
	if l == nil {
		return ErrNotLeader
	}
	p := l.newFiller()
	if err := l.enqueue(p); err != nil {
		return err
	}
	_, err := p.Committed(c.to.ctx, 0)
	return err
}

func (c *outgoingCopy) sendEntries(from, to, resume uint64) error {
	var v log.View
	defer v.Release()
	for from < to {
		c.to.keep(min(from, resume))
		if err := c.r.store.ReadIndex(&v, from, to, copyChunkBytes); err != nil {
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
		if c.sparesFollower(c.to.node, v.Entries) {
			c.to.release()
			return errFollowerFull
		}
		head, body := encodeEntries(c.head, v.Entries)
		if _, err := c.call(callCopyEntries, head, body...); err != nil {
			return err
		}
		for _, data := range body {
			c.to.copiedBytes.Add(int64(len(data)) + entryHeaderBytes)
		}
		from = v.Entries[len(v.Entries)-1].Index + 1
		v.Release()
	}
	return nil
}

func (c *outgoingCopy) call(kind uint8, head []byte, body ...[]byte) (standing, error) {
	if len(body) > 0 && c.r.hasQuorum(c.isInSync) {
		if err := c.awaitRate(body); err != nil {
			return standing{}, err
		}
	}
	s, err := c.r.host.ask(c.to.ctx, c.to.node, mesh.Bulk, kind, head, body...)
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
func (c *outgoingCopy) awaitRate(body [][]byte) error {
	ctx, cancel := context.WithCancel(c.to.ctx)
	defer cancel()
	allowed := make(chan error, 1)
	go func() { allowed <- c.r.host.throttle(ctx, body...) }()
	for {
		select {
		case err := <-allowed:
			return err
		case <-time.After(c.r.host.cfg.copyGrace / 4):
			c.to.keepLonger()
			if _, err := c.call(callCopyState, c.head); err != nil {
				return err
			}
		}
	}
}

// keepLonger renews keep.
func (f *follower) keepLonger() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.keepUntil = time.Now().Add(copyGrace)
}

// release lets go of the log that keep has held.
func (f *follower) release() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.keepUntil = time.Time{}
}
