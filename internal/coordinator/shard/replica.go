package shard

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// replica is this broker's replica of one shard, as a replication.StateMachine.
type replica[S Store, L any] struct {
	set     *Set[S, L]
	index   int32
	store   S
	leader  atomic.Pointer[leader[L]] // nil on a follower
	applied atomic.Int64              // the total weight of the entries applied
}

type leader[L any] struct {
	*Session
	state L
}

func (r *replica[S, L]) Restore(snapshot []byte) error { return r.store.Restore(snapshot) }
func (r *replica[S, L]) Freeze() func() []byte         { return r.store.Freeze() }

func (r *replica[S, L]) Apply(e log.Entry) any {
	result, err := r.set.cfg.Apply(r.store, e)
	if err != nil {
		return fmt.Errorf("%w: %w", replication.ErrUnknownEntry, err)
	}
	r.applied.Add(weight(e.Data))
	return result
}

func (r *replica[S, L]) Lead(raft *replication.LeaderSession) {
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	if r.set.ctx.Err() == nil {
		l := r.newLeader(raft)
		r.leader.Store(l)
		r.set.sessions.Go(func() { r.serve(l) })
	}
}

// newLeader starts a session. No proposal may be in flight.
func (r *replica[S, L]) newLeader(raft *replication.LeaderSession) *leader[L] {
	s := &Session{
		Index: r.index, Logger: r.set.cfg.Logger.With("shard", r.index),
		raft: raft, applied: &r.applied, proposed: r.applied.Load(),
	}
	s.ctx, s.cancel = context.WithCancel(r.set.ctx)
	s.Lock()
	defer s.Unlock()
	return &leader[L]{s, r.set.cfg.Lead(s, r.store)}
}

// serve waits for a session to end. If it was aborted while this replica still leads,
// serve starts another from the store, once the old one's proposals have been applied.
func (r *replica[S, L]) serve(l *leader[L]) {
	for {
		select {
		case <-l.raft.Done():
		case <-l.ctx.Done():
		}
		l.end()
		if Committed(r.set.ctx, l.last) != nil || r.set.ctx.Err() != nil || ended(l.raft) {
			r.leader.CompareAndSwap(l, nil)
			return
		}
		next := r.newLeader(l.raft)
		if !r.leader.CompareAndSwap(l, next) { // Lead has been called again
			next.end()
			return
		}
		l = next
	}
}

func ended(raft *replication.LeaderSession) bool {
	select {
	case <-raft.Done():
		return true
	default:
		return false
	}
}
