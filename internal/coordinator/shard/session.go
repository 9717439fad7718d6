package shard

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// maxBacklogBytes of uncommitted entries make a shard tell its clients to retry.
const maxBacklogBytes = 4 << 20

// weight is what an entry counts for in the backlog: its data and its proposal's memory.
func weight(data []byte) int64 { return int64(len(data)) + 256 }

// Session is one unbroken period of leading a shard. It ends with the
// replication.LeaderSession, at Abort, and when the Set is closed.
type Session struct {
	// The mutex guards the coordinator's leader state, and the last fields here. A request
	// is checked and proposed under it, so the log has the order of the checks: a fenced
	// client's write cannot land after its successor's. Never wait while holding it.
	sync.Mutex
	Index  int32
	Logger *slog.Logger

	raft    *replication.LeaderSession
	applied *atomic.Int64 // the replica's
	ctx     context.Context
	cancel  context.CancelFunc
	tasks   sync.WaitGroup

	onEnd    func()
	last     *replication.Proposal
	proposed int64 // what applied will be once last is applied
}

// Context returns a context that ends with the session.
func (s *Session) Context() context.Context { return s.ctx }

// Ended reports whether the session is over.
func (s *Session) Ended() bool { return s.ctx.Err() != nil }

// Term returns the Raft term, which is Kafka's coordinator epoch.
func (s *Session) Term() uint64 { return s.raft.Term() }

// Serving reports whether the session lasts and holds the leader lease.
func (s *Session) Serving() bool { return !s.Ended() && s.raft.Serving() }

// LockServing takes the lock if the session is serving, and otherwise fails.
func (s *Session) LockServing() error {
	s.Lock()
	if !s.Serving() {
		s.Unlock()
		return ErrNotCoordinator
	}
	return nil
}

// Confirm checks with a quorum that there is no newer leader, as Raft's ReadIndex does.
// The store then holds every write that any leader acknowledged before the call. The
// lease alone does not prove that, since followers whose connections to the leader break
// elect another at once. The caller must not hold the lock.
func (s *Session) Confirm(ctx context.Context) error {
	if s.raft.Confirm(ctx) != nil {
		return ErrNotCoordinator
	}
	return nil
}

// CheckBacklog fails while the log is not keeping up. It must precede each write that a
// client asks for: a client can disconnect and send more, so the number of connections
// does not bound them. The caller holds the lock.
func (s *Session) CheckBacklog() error {
	if s.proposed-s.applied.Load() > maxBacklogBytes {
		return kafkaerr.New(kerr.CoordinatorLoadInProgress, "the coordinator has too many writes waiting to commit")
	}
	return nil
}

// Propose queues an entry. Entries commit in order, and none after one that does not.
// After an error nothing was written, and the session goes on. The caller holds the lock.
func (s *Session) Propose(data []byte) (*replication.Proposal, error) {
	if s.Ended() {
		return nil, ErrNotCoordinator
	}
	proposal, err := s.raft.Propose(log.Entry{Data: data, Time: -1})
	if err != nil {
		return nil, ErrNotCoordinator
	}
	s.last = proposal
	s.proposed += weight(data)
	return proposal, nil
}

// LastProposal returns the latest proposal, or nil. The caller holds the lock.
func (s *Session) LastProposal() *replication.Proposal { return s.last }

// Abort ends a session whose state holds a change that Propose has refused. If this
// replica still leads, a new session starts from the store.
func (s *Session) Abort() { s.cancel() }

// Go runs task in a goroutine, unless the session has ended. task must return soon after
// the session ends. The caller holds the lock.
func (s *Session) Go(task func()) {
	if !s.Ended() {
		s.tasks.Go(task)
	}
}

// OnEnd sets a function that runs under the lock when the session has ended, to stop its
// timers. The caller holds the lock.
func (s *Session) OnEnd(stop func()) { s.onEnd = stop }

// end returns once nothing can propose in this session, and its tasks have returned.
func (s *Session) end() {
	s.cancel()
	s.Lock()
	if s.onEnd != nil {
		s.onEnd()
	}
	s.Unlock()
	s.tasks.Wait()
}

// Committed waits until a proposal, unless it is nil, has been committed and applied.
func Committed(ctx context.Context, proposal *replication.Proposal) error {
	if proposal != nil {
		if _, err := proposal.Committed(ctx, 0); err != nil {
			return ErrNotCoordinator
		}
	}
	return nil
}

// Await receives from ch, unless ctx or the session ends first.
func Await[T any](ctx context.Context, s *Session, ch <-chan T) (value T, err error) {
	select {
	case value = <-ch:
		return value, nil
	case <-s.ctx.Done():
	case <-ctx.Done():
	}
	return value, ErrNotCoordinator
}
