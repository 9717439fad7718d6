package txnapi

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/txn"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// addPartitions adds all of the partitions or none.
func (b Backend) addPartitions(ctx context.Context, c wire.Client, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	claim := txn.Claim{ID: req.TransactionalID, Producer: state.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, Add: true}
	resp := kmsg.NewPtrAddPartitionsToTxnResponse()
	denial := c.Rights.Check(access.Write, access.TransactionalID, req.TransactionalID)
	outcome := denial
	for _, t := range req.Topics {
		topic := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			p, err := state.Partition{}, denial
			if err == nil {
				err = c.Rights.Check(access.Write, access.Topic, t.Topic)
			}
			if err == nil {
				p, err = b.Partition(t.Topic, index)
			}
			if err != nil {
				outcome = kerr.OperationNotAttempted
			}
			claim.Partitions = append(claim.Partitions, p)
			topic.Partitions = append(topic.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: index, ErrorCode: kafkaerr.Code(err)})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	if outcome == nil {
		_, outcome = b.Coordinator.Confirm(ctx, claim)
	}
	code := errorCode(outcome, req.Version >= otherFenced)
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			t.Partitions[i].ErrorCode = cmp.Or(t.Partitions[i].ErrorCode, code)
		}
	}
	return resp
}
