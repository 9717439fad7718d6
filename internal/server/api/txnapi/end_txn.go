package txnapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// endBumps is the first version of EndTxn that gives each transaction an epoch.
const endBumps = 5

func (b Backend) endTxn(ctx context.Context, _ wire.Client, req *kmsg.EndTxnRequest) kmsg.Response {
	from := state.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	next, err := b.Coordinator.End(ctx, req.TransactionalID, from, req.Commit, req.Version >= endBumps)
	return &kmsg.EndTxnResponse{ErrorCode: errorCode(err, req.Version >= otherFenced), ProducerID: next.ID, ProducerEpoch: next.Epoch}
}
