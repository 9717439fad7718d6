package txnapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/txnmsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// endBumps is the first version of EndTxn that gives each transaction an epoch.
const endBumps = 5

func (b Backend) endTxn(ctx context.Context, c wire.Client, req *kmsg.EndTxnRequest) kmsg.Response {
	from := state.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	if _, forced := txnmsg.Forced.Get(&req.UnknownTags); forced {
		err := b.Coordinator.Force(ctx, req.TransactionalID, from, req.Commit)
		if err == nil {
			b.Logger.Warn("ended a transaction on request", "id", req.TransactionalID, "producer", from.ID, "epoch", from.Epoch, "commit", req.Commit, "user", c.Rights.User)
		}
		resp := &kmsg.EndTxnResponse{ErrorCode: errorCode(err, true), ProducerID: -1, ProducerEpoch: -1}
		txnmsg.Explain(&resp.UnknownTags, err)
		return resp
	}
	next, err := b.Coordinator.End(ctx, req.TransactionalID, from, req.Commit, req.Version >= endBumps)
	return &kmsg.EndTxnResponse{ErrorCode: errorCode(err, req.Version >= otherFenced), ProducerID: next.ID, ProducerEpoch: next.Epoch}
}
