package queue

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// The calls between brokers. Each is safe to make again.
const (
	commandService = "queue.command" // to a shard of the queues
	summaryService = "queue.summary" // to a shard of the queues
	keptService    = "queue.kept"    // to a shard of the queues
	vouchService   = "queue.vouch"   // to a shard of the queues
	goneService    = "queue.gone"    // to a shard of the queues
	holdsService   = "queue.holds"   // to a shard of the queues
	lifeService    = "queue.life"    // to a shard of the groups
	inspectService = "queue.inspect" // to a queue's partition
	postService    = "queue.post"    // to a dead-letter partition
)

const (
	// callTimeout outlasts an election.
	callTimeout = 3 * time.Second
	retryPause  = 20 * time.Millisecond
)

type reply[T any] struct {
	Value   T       `json:"value"`
	Code    int16   `json:"code,omitempty"`
	Message *string `json:"message,omitempty"`
}

// handle serves a call. fn gets the request both decoded and as it came.
func handle[In, Out any](m *Manager, service string, fn func(context.Context, In, []byte) (Out, error)) {
	m.Host.Handle(service, func(ctx context.Context, _ int32, request []byte) ([]byte, error) {
		var in In
		if err := store.Decode(request, &in); err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		out, err := fn(ctx, in, request)
		return store.Encode(reply[Out]{out, kafkaerr.Code(err), kafkaerr.Message(err)}), nil
	})
}

// call asks the leader of a Raft group, through elections, for up to
// callTimeout. If no verdict comes the error is COORDINATOR_NOT_AVAILABLE.
func call[Out any](ctx context.Context, m *Manager, to replication.GroupID, service string, in any) (Out, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request := store.Encode(in)
	for {
		out, final, err := attempt[Out](ctx, m, to, service, request)
		if final {
			return out, err
		}
		if !pause(ctx, retryPause) {
			return out, kafkaerr.New(kerr.CoordinatorNotAvailable, "%s got no answer: %v", service, err)
		}
	}
}

// attempt asks the leader once. final says that its answer is a verdict.
func attempt[Out any](ctx context.Context, m *Manager, to replication.GroupID, service string, request []byte) (out Out, final bool, err error) {
	leader, ok := m.Host.Leader(to)
	if !ok {
		return out, false, errors.New("a leader is being elected")
	}
	var r reply[Out]
	data, err := m.Host.Call(ctx, leader.Node, service, request)
	if err == nil {
		err = store.Decode(data, &r)
	}
	if err != nil || r.Message == nil {
		return r.Value, err == nil, err
	}
	code := kerr.TypedErrorForCode(r.Code)
	return r.Value, !code.Retriable, kafkaerr.New(code, "%s", *r.Message)
}

// insist repeats a call until it has a verdict or ctx ends.
func insist[Out any](ctx context.Context, try func() (Out, error)) (Out, error) {
	for {
		if out, err := try(); !errors.Is(err, kerr.CoordinatorNotAvailable) || ctx.Err() != nil {
			return out, err
		}
	}
}

// pause sleeps for d, and reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
