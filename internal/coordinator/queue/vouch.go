package queue

import (
	"context"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
)

type claims struct {
	Group  []byte        `json:"group"`
	Claims []store.Claim `json:"claims"`
}

// vouch adds to current the session's queues that still own their state, and
// ends those that do not. A leader can be replaced before its lease runs out, and
// would then hand out what its successor has seen accepted. So each request gets
// records only from queues that were current at some time since it came.
func (s *Session) vouch(ctx context.Context, current map[*queue]bool) {
	var queues []*queue
	in := claims{Group: []byte(s.key.group)}
	for _, p := range s.wanted {
		if q := s.queues[p]; q != nil && !current[q] && q.running() {
			queues, in.Claims = append(queues, q), append(in.Claims, store.Claim{Raft: q.at.Raft, Token: q.token})
		}
	}
	if len(queues) == 0 {
		return
	}
	fenced, err := call[[]int](ctx, s.m, s.m.raftOf(controller.QueuesTopic, shardOf(in.Group)), vouchService, in)
	if err != nil {
		return // nor could an acknowledgement be stored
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

func (m *Manager) serveVouch(ctx context.Context, in claims, _ []byte) ([]int, error) {
	s := &m.shards[shardOf(in.Group)]
	if t := s.serving(); t == nil || t.Confirm(ctx) != nil {
		return nil, errNoShard
	}
	return s.Fenced(string(in.Group), in.Claims), nil
}
