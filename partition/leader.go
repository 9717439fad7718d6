package partition

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// leader is the partition's state for one term of leadership: the committed state plus the effects
// of the entries that it has proposed. If a proposal fails the leader session ends, so nothing here
// is ever rolled back.
type leader struct {
	p          *Partition
	session    *replication.LeaderSession
	epoch      int32
	backlog    backlog
	topicDelay topicDelay
	uploader   uploader
	next       atomic.Int64 // the log end offset, counting all that has been proposed
	invited    atomic.Int64 // counts invitations

	// proposeLock is a first come, first served lock that a waiter can give up on. It orders
	// proposals and guards the fields below. Applying an entry never takes it.
	proposeLock chan struct{}
	// producers overrides the committed state of the producers that have uncommitted batches.
	producers map[int64]*producerState
	// feeds holds each source's current Feed, or nil after a failure.
	feeds map[replication.GroupID]*Feed
	// revoked counts the invitations that a proposed command revokes.
	revoked int64
}

// errBacklogFull means that the wait to propose ended with its context, so nothing was proposed.
var errBacklogFull = errors.New("replication is too far behind")

func newLeader(p *Partition, session *replication.LeaderSession) *leader {
	l := &leader{p: p, session: session, epoch: int32(session.Term()), proposeLock: make(chan struct{}, 1)}
	l.backlog.shrunk = make(chan struct{}, 1)
	l.feeds = map[replication.GroupID]*Feed{}
	l.next.Store(session.NextOffset())
	return l
}

// serving returns the leader state if this replica is the serving leader. epoch is the leader epoch
// that the client sent, which must be the current one or negative.
func (p *Partition) serving(epoch int32) (*leader, error) {
	switch l := p.leader.Load(); {
	case l == nil || !l.session.Serving():
		return nil, p.notLeader()
	case epoch < 0 || epoch == l.epoch:
		return l, nil
	case epoch < l.epoch:
		return nil, kafkaerr.New(kerr.FencedLeaderEpoch, "leader epoch %d of %s has been replaced by %d", epoch, p.name, l.epoch)
	default:
		return nil, kafkaerr.New(kerr.UnknownLeaderEpoch, "leader epoch %d of %s is ahead of this broker's %d", epoch, p.name, l.epoch)
	}
}

// acquire takes proposeLock, and waits until the backlog has room for an entry of this size. After
// an error the lock is not held.
func (l *leader) acquire(ctx context.Context, bytes int) error {
	select {
	case l.proposeLock <- struct{}{}:
	default:
		select {
		case l.proposeLock <- struct{}{}:
		case <-ctx.Done():
			return errBacklogFull
		}
	}
	for !l.backlog.admits(bytes) {
		select {
		case <-l.backlog.shrunk:
		case <-l.session.Done():
			l.release()
			return replication.ErrNotLeader
		case <-ctx.Done():
			l.release()
			return errBacklogFull
		}
	}
	err := l.revokeIfDelayed()
	if err != nil {
		l.release()
	}
	return err
}

func (l *leader) release() { <-l.proposeLock }

// propose hands e to Raft. The caller holds proposeLock.
func (l *leader) propose(e log.Entry) (*replication.Proposal, error) {
	l.backlog.add(len(e.Data))
	proposal, err := l.session.Propose(e)
	if err != nil {
		l.backlog.remove(len(e.Data))
	}
	return proposal, err
}

func (c command) entry() log.Entry { return log.Entry{Data: c.encode(), Time: -1} }

// commit proposes a command, and waits until it has been applied here.
func (l *leader) commit(ctx context.Context, c command) error {
	e := c.entry()
	if err := l.acquire(ctx, len(e.Data)); err != nil {
		return err
	}
	proposal, err := l.propose(e)
	l.release()
	if err == nil {
		_, err = proposal.Committed(ctx, 0)
	}
	return err
}

// write checks b against its producer's state and proposes it. For a retry it proposes a barrier
// instead. The caller holds proposeLock.
func (l *leader) write(b batch.Batch, w *Write, began int64) (err error) {
	var h *producerState
	if w.from.ID >= 0 {
		h = l.producerState(w.from.ID)
		w.stored, w.retry, err = h.check(b)
		if err == nil && !h.sequenced {
			err = l.p.refusals.check(w.from)
		}
		if err == nil && !w.retry {
			err = l.checkTransaction(b, h, began)
		}
		if err != nil {
			return err
		}
	}
	if w.retry {
		// The original may be uncommitted, or held by too few replicas. A replica that holds the
		// barrier holds the original too, so the retry waits for the barrier.
		if w.proposal, err = l.propose(command{kind: barrier}.entry()); err != nil {
			return l.p.outcomeUnknown(err)
		}
		return nil
	}
	if w.proposal, err = l.proposeBatch(b); err != nil {
		return l.p.writeError(err)
	}
	w.stored = metadataOf(b)
	if h != nil {
		h.add(b)
	}
	return nil
}

// writeMarker proposes b, which encodes the marker m. If the log already has that marker or a later
// one, it proposes a barrier instead. The caller holds proposeLock.
func (l *leader) writeMarker(b batch.Batch, m batch.Marker) (*replication.Proposal, error) {
	h := l.producerState(m.ProducerID)
	if m.Decision <= h.decision {
		return l.propose(command{kind: barrier}.entry())
	}
	proposal, err := l.proposeBatch(b)
	if err == nil {
		h.end(m, b.BaseOffset())
	}
	return proposal, err
}

// proposeBatch assigns b its offsets and proposes it. The caller holds proposeLock.
func (l *leader) proposeBatch(b batch.Batch) (*replication.Proposal, error) {
	offset := l.next.Load()
	b.Stamp(offset, l.epoch)
	// next moves first, so that it is never behind the high watermark.
	l.next.Add(int64(b.Count()))
	proposal, err := l.propose(log.Entry{Offset: offset, Count: b.Count(), Time: max(b.MaxTime(), -1), Data: b})
	if err != nil {
		l.next.Store(offset)
	}
	return proposal, err
}

// gapBatch returns a control batch that takes e's offsets and holds no records. A leader writes one
// to skip the offsets of records that may have been lost.
func gapBatch(e log.Entry) []byte {
	b := batch.Gap(e.Count, time.Now().UnixMilli())
	b.Stamp(e.Offset, int32(e.Term))
	return b
}

// producerState returns a producer's state, including its uncommitted batches. The caller holds
// proposeLock.
func (l *leader) producerState(id int64) *producerState {
	l.p.mu.Lock()
	end, committed := l.p.state.highWatermark, l.p.state.producers.producerState(id)
	l.p.mu.Unlock()

	h := l.producers[id]
	if h == nil {
		// At most maxBacklogEntries producers have uncommitted batches, so this frees at least
		// half.
		if len(l.producers) >= 2*maxBacklogEntries {
			maps.DeleteFunc(l.producers, func(_ int64, h *producerState) bool { return h.committedBy(end) })
		}
		if l.producers == nil {
			l.producers = make(map[int64]*producerState)
		}
		h = new(producerState)
		l.producers[id] = h
	}
	if h.committedBy(end) {
		*h = committed
	}
	return h
}

// committedBy reports whether all of the producer's batches lie below the high watermark.
func (h *producerState) committedBy(highWatermark int64) bool { return h.next <= highWatermark }

// freeIdle drops the producers' uncommitted state if nothing is in flight. It never waits.
func (l *leader) freeIdle() {
	select {
	case l.proposeLock <- struct{}{}:
		if l.backlog.entries.Load() == 0 {
			l.producers = nil
		}
		l.release()
	default:
	}
}
