package rpc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// ErrNoAnswer means that the caller gave up on a group's leader. The request may have
// been carried out all the same.
var ErrNoAnswer = kafkaerr.New(kerr.CoordinatorNotAvailable, "no leader answered")

var errNoLeader = errors.New("there is no leader, and electing one takes a majority of the replicas")

// backoff separates the calls to one leader. A new leader is called at once.
var backoff = notify.Backoff{Min: 2 * time.Millisecond, Max: 50 * time.Millisecond}

// TryLeader calls a group's leader once, and fails at once if there is none.
func (m Method[Request, Reply]) TryLeader(ctx context.Context, host *replication.Host, group replication.GroupID, request Request) (reply Reply, err error) {
	leader, ok := host.Leader(group)
	if !ok {
		return reply, errNoLeader
	}
	return m.Call(ctx, host, leader.Node, request)
}

// CallLeader is RetryLeader with the method's Timeout for all its calls together.
func (m Method[Request, Reply]) CallLeader(ctx context.Context, host *replication.Host, group replication.GroupID, request Request) (Reply, error) {
	ctx, cancel := m.limit(ctx, host)
	defer cancel()
	return m.RetryLeader(ctx, host, group, request)
}

// RetryLeader calls a group's leader, waiting through elections, until it gets a reply or
// an error whose Kafka code is not retriable. So the request must be safe to repeat. If
// ctx ends or the host closes first, the error wraps ErrNoAnswer.
func (m Method[Request, Reply]) RetryLeader(ctx context.Context, host *replication.Host, group replication.GroupID, request Request) (Reply, error) {
	encoded, failure := m.encode(request), errNoLeader
	for failures := 1; ; failures++ {
		leader, err := host.AwaitLeader(ctx, group, nil)
		if err != nil {
			break
		}
		reply, code, err := m.send(ctx, host, leader.Node, encoded)
		if err == nil || code != nil && !code.Retriable && code != kerr.ConcurrentTransactions {
			return reply, err
		}
		if failure = err; !awaitSuccessor(ctx, host, group, leader, backoff.Delay(failures)) {
			break
		}
	}
	return *new(Reply), fmt.Errorf("%w %s: %v", ErrNoAnswer, m.Name, failure)
}

// awaitSuccessor returns after pause, or as soon as the group has a leader in a later term.
// It is false if ctx has ended or the host has closed.
func awaitSuccessor(ctx context.Context, host *replication.Host, group replication.GroupID, failed replication.Leadership, pause time.Duration) bool {
	paused, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	_, err := host.AwaitLeader(paused, group, func(l replication.Leadership) bool { return l.Term > failed.Term })
	return ctx.Err() == nil && (err == nil || paused.Err() != nil)
}
