// Package shard is the runtime of the group, transaction and queue coordinators.
//
// A coordinator hashes its keys onto a fixed number of shards. Each shard is a
// partition of an internal topic, and so a Raft group. Every replica of a shard has a
// [Store], which committed entries build. The leader also has a [Session], with any
// state that the coordinator keeps in memory only, or ahead of the commits. That state
// is discarded when the session ends, and the next leader rebuilds it from its store.
//
// A session's lock comes before its store's. Applying an entry never takes a session's
// lock, so a coordinator may propose while it holds one.
package shard

import (
	"context"
	"hash/crc32"
	"log/slog"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// ErrNotCoordinator tells a client to find the coordinator and send its request again.
// It is also the error for a write whose outcome is unknown, so every request to a
// coordinator must be safe to repeat.
var ErrNotCoordinator = kafkaerr.New(kerr.NotCoordinator, "this broker is not the coordinator")

// Store is a shard's replicated state. Its methods are those of replication.StateMachine.
type Store interface {
	Restore(snapshot []byte) error
	Freeze() (encode func() []byte)
}

// Config describes a coordinator whose replicas have a store S and whose leaders have
// the state L.
type Config[S Store, L any] struct {
	Name     string // of what the shards hold, such as "groups"
	Shards   int
	NewStore func() S
	// Apply applies a committed entry, and returns the result for its proposer. An error
	// means that this release cannot read the entry, and stops the replica.
	Apply func(S, log.Entry) (result any, err error)
	// Lead builds a new leader's state. The session is locked, and the store holds every
	// entry that was committed before it.
	Lead func(*Session, S) L
	// LedElsewhere reports whether another broker leads a shard, and may wait for an
	// election. Only Gather needs it.
	LedElsewhere func(index int32) bool
	Logger       *slog.Logger // silent if nil
}

// Set is one broker's replicas of a coordinator's shards. It is safe for concurrent use.
type Set[S Store, L any] struct {
	cfg      Config[S, L]
	replicas []*replica[S, L]

	mu       sync.Mutex // orders the start of a session against Close
	ctx      context.Context
	cancel   context.CancelFunc
	sessions sync.WaitGroup
}

// NewSet returns a Set that leads no shard yet.
func NewSet[S Store, L any](cfg Config[S, L]) *Set[S, L] {
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	s := &Set[S, L]{cfg: cfg}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	for index := range int32(cfg.Shards) {
		s.replicas = append(s.replicas, &replica[S, L]{set: s, index: index, store: cfg.NewStore()})
	}
	return s
}

// Close ends all sessions, and waits for their goroutines. No session starts after it.
func (s *Set[S, L]) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.sessions.Wait()
}

// Len returns the number of shards.
func (s *Set[S, L]) Len() int32 { return int32(len(s.replicas)) }

// Index returns the shard that holds a key. Stored data depends on this mapping, so it
// never changes.
func (s *Set[S, L]) Index(key string) int32 {
	return int32(crc32.ChecksumIEEE([]byte(key)) % uint32(len(s.replicas)))
}

// Machine returns the state machine for this broker's replica of a shard.
func (s *Set[S, L]) Machine(index int32) replication.StateMachine { return s.replicas[index] }

// Store returns the store of this broker's replica of a shard, which may be stale.
func (s *Set[S, L]) Store(index int32) S { return s.replicas[index].store }

// serving checks the index too, since some come from other brokers.
func (s *Set[S, L]) serving(index int32) (leader[L], error) {
	if index < 0 || index >= s.Len() {
		return leader[L]{}, kafkaerr.New(kerr.InvalidRequest, "the %s have no shard %d", s.cfg.Name, index)
	}
	if l := s.replicas[index].leader.Load(); l != nil && l.Serving() {
		return *l, nil
	}
	return leader[L]{}, ErrNotCoordinator
}

// Leader returns the leader's state of a shard for which this broker holds the lease.
func (s *Set[S, L]) Leader(index int32) (L, error) {
	l, err := s.serving(index)
	return l.state, err
}

// Lock is Leader, and on success leaves the session locked.
func (s *Set[S, L]) Lock(index int32) (L, error) {
	l, err := s.serving(index)
	if err == nil {
		err = l.LockServing()
	}
	return l.state, err
}

// Confirm is Leader followed by Session.Confirm, for a linearizable read of the store.
func (s *Set[S, L]) Confirm(ctx context.Context, index int32) (L, error) {
	l, err := s.serving(index)
	if err == nil {
		err = l.Confirm(ctx)
	}
	return l.state, err
}

// Write calls propose with a shard's session locked. If that returns a proposal, Write
// waits without the lock until it commits, and returns the result of Config.Apply.
func (s *Set[S, L]) Write(ctx context.Context, index int32, propose func(L) (*replication.Proposal, error)) (result any, err error) {
	l, err := s.serving(index)
	if err == nil {
		err = l.LockServing()
	}
	if err != nil {
		return nil, err
	}
	proposal, err := propose(l.state)
	l.Unlock()
	if proposal == nil {
		return nil, err
	}
	if result, err = proposal.Committed(ctx, 0); err != nil {
		return nil, ErrNotCoordinator
	}
	return result, nil
}

// Gather builds this broker's part of a listing that a client merges from all brokers. It
// calls list for every shard, which must fail for those that this broker does not serve.
// If no other broker leads such a shard the listing is incomplete, and Gather says so.
func (s *Set[S, L]) Gather(list func(index int32) error) (err error) {
	// Wait for all elections before listing anything, since this broker may win some.
	elsewhere := make([]bool, s.Len())
	for index := range s.Len() {
		elsewhere[index] = s.cfg.LedElsewhere(index)
	}
	for index := range s.Len() {
		if list(index) != nil && !elsewhere[index] {
			err = kafkaerr.New(kerr.CoordinatorLoadInProgress, "shard %d of the %s has no leader", index, s.cfg.Name)
		}
	}
	return err
}
