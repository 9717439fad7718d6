package backupapi

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// holdTimeout bounds the taking or the release of a hold in all shards. It outlasts a shard's wait
// for its markers, and is short since the other shards' commits wait meanwhile.
const holdTimeout = 3 * time.Second

// These go to the leader of a shard of the transactions.
var (
	holdCall    = stateCall[shardHold, heldShard]("backup.hold")
	releaseCall = stateCall[shardHold, statemsg.Released]("backup.release")
)

type shardHold struct {
	Shard  int32  `json:"shard"`
	Token  uint64 `json:"token"`
	Millis int64  `json:"millis,omitempty"`
	Ticket uint64 `json:"ticket,omitempty"`
}

// heldShard has a ticket, or says why the leader gives none. Asking again at once would not help.
type heldShard struct {
	Ticket  uint64 `json:"ticket,omitempty"`
	Refusal string `json:"refusal,omitempty"`
}

func (s *stateServer) hold(ctx context.Context, _ *access.Rights, req statemsg.Hold) (any, error) {
	switch {
	case len(req.Release) == controller.TransactionsPartitions:
		return s.release(ctx, req.Token, req.Release), nil
	case req.Release != nil:
		return nil, kafkaerr.New(kerr.InvalidRequest, "a release needs %d tickets, not %d", controller.TransactionsPartitions, len(req.Release))
	case req.Millis < 1 || req.Millis > statemsg.MaxHold.Milliseconds():
		return nil, kafkaerr.New(kerr.InvalidRequest, "a hold lasts 1 to %d ms, not %d", statemsg.MaxHold.Milliseconds(), req.Millis)
	}
	tickets := make(statemsg.Tickets, controller.TransactionsPartitions)
	err := s.inAllShards(ctx, func(ctx context.Context, shard int32) error {
		group, _ := s.shardGroup(controller.TransactionsTopic, shard)
		held, err := holdCall.RetryLeader(ctx, s.Host, group, shardHold{Shard: shard, Token: req.Token, Millis: req.Millis})
		if tickets[shard] = held.Ticket; held.Refusal != "" {
			return kafkaerr.New(kerr.RequestTimedOut, "%s", held.Refusal)
		}
		return err
	})
	if err != nil {
		s.release(ctx, req.Token, tickets)
	}
	return tickets, err
}

// release goes on if the client hangs up. A shard that does not answer counts as not held.
func (s *stateServer) release(ctx context.Context, token uint64, tickets statemsg.Tickets) statemsg.Released {
	byShard := make([]statemsg.Released, len(tickets))
	_ = s.inAllShards(context.WithoutCancel(ctx), func(ctx context.Context, shard int32) (err error) {
		if group, _ := s.shardGroup(controller.TransactionsTopic, shard); tickets[shard] != 0 {
			byShard[shard], err = releaseCall.RetryLeader(ctx, s.Host, group, shardHold{Shard: shard, Token: token, Ticket: tickets[shard]})
		}
		return err
	})
	all := statemsg.Released{Held: true}
	for _, r := range byShard {
		all.Held, all.Prepared, all.Unlisted = all.Held && r.Held, append(all.Prepared, r.Prepared...), all.Unlisted+r.Unlisted
	}
	return all
}

// inAllShards calls do for all shards of the transactions at once, and returns the first error.
func (s *stateServer) inAllShards(ctx context.Context, do func(context.Context, int32) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.Host.Timeout(holdTimeout, 4))
	defer cancel()
	errs := make([]error, controller.TransactionsPartitions)
	var calls sync.WaitGroup
	for shard := range errs {
		calls.Go(func() { errs[shard] = do(ctx, int32(shard)) })
	}
	calls.Wait()
	return cmp.Or(errs...)
}

func (s *stateServer) serveHold(ctx context.Context, in shardHold) (heldShard, error) {
	ticket, err := s.Transactions.Hold(ctx, in.Shard, in.Token, min(time.Duration(in.Millis)*time.Millisecond, statemsg.MaxHold))
	if errors.Is(err, kerr.RequestTimedOut) {
		return heldShard{Refusal: err.Error()}, nil
	}
	return heldShard{Ticket: ticket}, err
}

func (s *stateServer) serveRelease(ctx context.Context, in shardHold) (statemsg.Released, error) {
	held, prepared, err := s.Transactions.Release(ctx, in.Shard, in.Token, in.Ticket)
	out := statemsg.Released{Held: held, Unlisted: max(0, len(prepared)-statemsg.MaxPreparedListed)}
	for _, id := range slices.Sorted(maps.Keys(prepared))[:len(prepared)-out.Unlisted] {
		writer := prepared[id].Writer()
		out.Prepared = append(out.Prepared, statemsg.Prepared{ID: id, Producer: writer.ID, Epoch: writer.Epoch, Started: prepared[id].Started})
	}
	return out, err
}
