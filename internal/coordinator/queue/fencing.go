package queue

import (
	"context"

	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
)

type fencedRequest struct {
	Group  []byte        `json:"group"`
	Claims []store.Claim `json:"claims"`
}

// checkOwnership asks the shard which of the session's queues still hold the fencing token for
// their state. It adds those to current, and ends the others.
//
// A partition's leader can be replaced before its lease runs out, and would then hand out records
// that its successor has seen accepted. So a request gets records only from queues that have
// proved their ownership since the request arrived.
func (s *Session) checkOwnership(ctx context.Context, current map[*queue]bool) {
	var queues []*queue
	in := fencedRequest{Group: []byte(s.key.group)}
	for _, p := range s.wanted {
		if q := s.queues[p]; q != nil && !current[q] && q.running() {
			queues, in.Claims = append(queues, q), append(in.Claims, store.Claim{Raft: q.at.Raft, Token: q.token})
		}
	}
	if len(queues) == 0 {
		return
	}
	fenced, err := fencedRPC.CallLeader(ctx, s.m.Host, s.m.shardOf(s.key.group), in)
	if err != nil {
		return // hand out nothing, since no acknowledgement could be stored either
	}
	for _, i := range fenced {
		queues[i].end(store.ErrFenced)
	}
	for _, q := range queues {
		current[q] = true
	}
}

func (q *queue) running() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.window != nil && q.ctx.Err() == nil
}

func (m *Manager) serveFenced(ctx context.Context, in fencedRequest) ([]int, error) {
	l, err := m.shards.Confirm(ctx, m.shards.Index(string(in.Group)))
	if err != nil {
		return nil, err
	}
	return l.store.Fenced(string(in.Group), in.Claims), nil
}
