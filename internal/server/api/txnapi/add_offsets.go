package txnapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/txn"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) addOffsets(ctx context.Context, _ wire.Client, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	shard, err := b.Offsets(req.Group)
	if err == nil {
		_, err = b.Coordinator.Confirm(ctx, txn.Claim{
			ID: req.TransactionalID, Producer: state.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch},
			Partitions: []state.Partition{shard}, Add: true,
		})
	}
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: errorCode(err, req.Version >= otherFenced)}
}
