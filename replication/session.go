package replication

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/log"
)

// LeaderSession is a stretch of time in which this replica serves its group. It ends
// when leadership or the quorum is lost, and when any proposal fails. Its
// proposals commit in order, with no others between them, and none commits
// after one that does not. So state that runs ahead of the commits belongs to
// one LeaderSession, and goes with it.
type LeaderSession struct {
	leaderTerm             *leaderTerm
	done                   chan struct{}
	barrier                *Proposal // the LeaderSession starts to serve when this is applied
	nextOffset             int64
	serving                atomic.Bool
	inSync                 atomic.Pointer[[]int32]
	announcedConfiguration atomic.Pointer[configuration] // the committed configuration at the last announce; nil before the first

	appended, committed notify.Broadcast

	mu       sync.Mutex
	closed   bool        // takes no more proposals
	ended    bool        // done is closed
	queued   []*Proposal // not yet given an index
	inFlight []*Proposal // in the log, and not yet applied
}

func newSession(t *leaderTerm) *LeaderSession {
	l := &LeaderSession{leaderTerm: t, done: make(chan struct{})}
	l.barrier = l.newNoOp()
	l.inSync.Store(&[]int32{t.r.host.cfg.ID})
	return l
}

// Term returns the Raft term. A term can have several LeaderSessions in turn.
func (l *LeaderSession) Term() uint64 { return l.leaderTerm.term }

// Done is closed when the LeaderSession ends.
func (l *LeaderSession) Done() <-chan struct{} { return l.done }

// NextOffset returns the log's next offset when the LeaderSession began.
func (l *LeaderSession) NextOffset() int64 { return l.nextOffset }

// InSync lists the voters that are keeping up, this one included. The slice
// must not be changed.
func (l *LeaderSession) InSync() []int32 { return *l.inSync.Load() }

// Serving reports whether the LeaderSession is still open and holds a lease, so that no other leader can
// have been elected. It is cheap, and should be checked before every read.
func (l *LeaderSession) Serving() bool {
	return l.serving.Load() && l.leaderTerm.hasLease()
}

// Confirm asks a quorum whether a later term has begun, as Raft's ReadIndex does. If it returns nil, the
// state machine holds every entry that was committed before the call, which a follower may have applied first.
func (l *LeaderSession) Confirm(ctx context.Context) error {
	r := l.leaderTerm.r
	c, agreed, readIndex := r.configuration(), 1, r.raft.commitIndex()
	for _, s := range r.statuses(ctx, c.voters) {
		if s.Presence == replicaRunning && s.Term <= l.Term() && !s.isRestored() {
			agreed++
		}
		if agreed >= c.majority() {
			break
		}
	}
	applied := func() bool { return r.appliedIndex.Load() >= readIndex || !l.serving.Load() }
	if agreed < c.majority() || !l.committed.Await(ctx, applied) || !l.serving.Load() {
		return ErrNotLeader
	}
	return nil
}

// AdmitsRecords returns the error, if any, that Propose would give an entry with offsets for lack of disk
// space.
func (l *LeaderSession) AdmitsRecords() error { return l.leaderTerm.admitRecords() }

// Propose queues an entry, in call order. The caller sets Data and Time, and
// may set AppendedAt. An entry that takes offsets also has Count, and the
// Offset that continues the log.
//
// After an error nothing was written, and the LeaderSession may go on.
//
// The caller bounds its uncommitted proposals, and holds no lock that Apply takes.
// Data must stay unchanged until a wait returns anything but ErrUnknown.
func (l *LeaderSession) Propose(e log.Entry) (*Proposal, error) {
	if len(e.Data) > log.MaxEntryBytes {
		return nil, fmt.Errorf("%w: an entry of %d bytes is over the limit of %d", ErrStorage, len(e.Data), log.MaxEntryBytes)
	}
	if !l.Serving() {
		return nil, ErrNotLeader
	}
	if err := l.leaderTerm.admit(e); err != nil {
		return nil, err
	}
	e.Kind, e.Sum = KindProposal, log.Checksum(e.Data)
	p := &Proposal{session: l, entry: e}
	if err := l.enqueue(p); err != nil {
		return nil, err
	}
	return p, nil
}

func (l *LeaderSession) newNoOp() *Proposal {
	return &Proposal{session: l, entry: log.Entry{Kind: kindNoOp, Time: -1, Sum: log.Checksum(nil)}}
}

// enqueue queues a proposal, and asks Raft for an index. Indexes go to proposals in queue order, so it
// does not matter which request Raft serves first. A spare index becomes a no-op, and Raft refuses a
// request only after the LeaderSession has ended.
func (l *LeaderSession) enqueue(p *Proposal) error {
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return ErrNotLeader
	}
	l.queued = append(l.queued, p)
	crowded := len(l.queued) > maxBatchEntries/2
	l.mu.Unlock()
	if crowded {
		go l.leaderTerm.r.raft.requestIndex() // Raft's queue may be full, and the caller must not wait for the disk
	} else {
		l.leaderTerm.r.raft.requestIndex()
	}
	return nil
}

// take removes up to n proposals from the queue. A call of stored must follow.
func (l *LeaderSession) take(n int) []*Proposal {
	l.mu.Lock()
	defer l.mu.Unlock()
	n = min(n, len(l.queued))
	taken := slices.Clone(l.queued[:n])
	l.queued = slices.Delete(l.queued, 0, n)
	l.inFlight = append(l.inFlight, taken...)
	return taken
}

// stored records the outcome of appending proposals from an index on.
func (l *LeaderSession) stored(proposals []*Proposal, index uint64, err error) {
	l.mu.Lock()
	for i, p := range proposals {
		p.entry.Data = nil
		switch {
		case err == nil:
			p.index = index + uint64(i)
		case !errors.Is(err, log.ErrFailed):
			p.refusal = fmt.Errorf("%w: %w", ErrStorage, err)
		}
	}
	l.mu.Unlock()
	if err != nil {
		l.end()
	}
	l.appended.Fire()
}

// applied is called for each entry, with replica.applying held.
func (l *LeaderSession) applied(e log.Entry, result any) {
	l.mu.Lock()
	if len(l.inFlight) == 0 || l.inFlight[0].index != e.Index || e.Term != l.Term() {
		l.mu.Unlock()
		return
	}
	p := l.inFlight[0]
	l.inFlight[0], l.inFlight = nil, l.inFlight[1:]
	p.committed, p.result = true, result
	begins := p == l.barrier && !l.closed
	if begins {
		l.nextOffset = e.Offset
		l.serving.Store(true)
	}
	l.mu.Unlock()
	if begins {
		l.leaderTerm.r.hardState.noteCaughtUp(l.leaderTerm.r.restores)
		_ = l.leaderTerm.r.hardState.flush() // an idle group would not flush otherwise; the next append retries
		inSync := l.leaderTerm.inSync()
		l.inSync.Store(&inSync)
		l.leaderTerm.r.cfg.Machine.Lead(l)
		l.announce()
	}
}

// announce publishes this replica's claim to lead, with its in-sync replicas.
func (l *LeaderSession) announce() {
	c := l.leaderTerm.r.committedConfiguration.Load()
	inSync := l.leaderTerm.inSync()
	l.mu.Lock()
	defer l.mu.Unlock()
	if r := l.leaderTerm.r; !l.ended {
		l.inSync.Store(&inSync)
		l.announcedConfiguration.Store(c)
		r.host.claims.publish(r.cfg.ID, Leadership{Term: l.Term(), InSync: inSync, CompletedEpoch: c.CompletedEpoch})
	}
}

// drain refuses new proposals, and waits until the others have committed.
func (l *LeaderSession) drain(ctx context.Context) {
	l.committed.Await(ctx, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.closed = true
		return l.ended || len(l.queued)+len(l.inFlight) == 0
	})
}

func (l *LeaderSession) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return
	}
	l.closed, l.ended = true, true
	l.serving.Store(false)
	for _, p := range l.queued {
		p.refusal, p.entry.Data = ErrNotLeader, nil
	}
	l.queued = nil
	close(l.done)
	r := l.leaderTerm.r
	if l.announcedConfiguration.Load() != nil {
		r.host.claims.publish(r.cfg.ID, Leadership{})
	}
	l.leaderTerm.session.CompareAndSwap(l, nil)
	l.appended.Fire()
	l.committed.Fire()
	l.leaderTerm.replicated.Fire()
}
