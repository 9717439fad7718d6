package txnapi

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/txn"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// The first version of AddPartitionsToTxn with each feature.
const (
	addBatches   = 4 // names several transactions, and is what Kafka's brokers send each other
	addAbortable = 5
)

func (b Backend) addPartitions(ctx context.Context, c wire.Client, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	resp := kmsg.NewPtrAddPartitionsToTxnResponse()
	if req.Version < addBatches {
		only := kmsg.AddPartitionsToTxnRequestTransaction{TransactionalID: req.TransactionalID, ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch}
		for _, t := range req.Topics {
			only.Topics = append(only.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic(t))
		}
		for _, t := range b.addTo(ctx, c.Rights, req.Version, only) {
			topic := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition(p))
			}
			resp.Topics = append(resp.Topics, topic)
		}
		return resp
	}
	if err := c.Rights.CheckCluster(kmsg.ACLOperationClusterAction); err != nil {
		resp.ErrorCode = kafkaerr.Code(err)
		return resp
	}
	for _, asked := range req.Transactions {
		resp.Transactions = append(resp.Transactions, kmsg.AddPartitionsToTxnResponseTransaction{
			TransactionalID: asked.TransactionalID, Topics: b.addTo(ctx, c.Rights, req.Version, asked),
		})
	}
	return resp
}

// addTo adds all of a transaction's partitions or none, or else only verifies each.
func (b Backend) addTo(ctx context.Context, rights *access.Rights, version int16, asked kmsg.AddPartitionsToTxnRequestTransaction) (topics []kmsg.AddPartitionsToTxnResponseTransactionTopic) {
	mayWrite := func(kind access.Kind, name string) error {
		// Without authentication everyone has CLUSTER_ACTION, so it must not outweigh a denial.
		if version >= addBatches && rights.Enforced() {
			return nil
		}
		return rights.Check(access.Write, kind, name)
	}
	claim := txn.Claim{ID: asked.TransactionalID, Producer: state.Producer{ID: asked.ProducerID, Epoch: asked.ProducerEpoch}, Add: true}
	denial := mayWrite(access.TransactionalID, claim.ID)
	outcome := denial
	for _, t := range asked.Topics {
		topic := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			p, err := state.Partition{}, denial
			if err == nil {
				err = mayWrite(access.Topic, t.Topic)
			}
			if err == nil {
				p, err = b.Partition(t.Topic, index)
			}
			if err != nil {
				outcome = kerr.OperationNotAttempted
			}
			claim.Partitions = append(claim.Partitions, p)
			topic.Partitions = append(topic.Partitions, kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{Partition: index, ErrorCode: kafkaerr.Code(err)})
		}
		topics = append(topics, topic)
	}
	var current state.State
	switch {
	case outcome != nil:
	case asked.VerifyOnly:
		if current, outcome = b.Coordinator.Describe(ctx, claim.ID); errors.Is(outcome, kerr.TransactionalIDNotFound) {
			outcome = kerr.InvalidProducerIDMapping
		} else if len(current.Ending) > 0 {
			outcome = state.ErrEnding
		}
	default:
		_, outcome = b.Coordinator.Confirm(ctx, claim)
	}
	rest := claim.Partitions
	for _, t := range topics {
		for i := range t.Partitions {
			err := outcome
			if err == nil && asked.VerifyOnly {
				if err = current.Verify(claim.Producer, rest[:1]); errors.Is(err, kerr.InvalidTxnState) && version >= addAbortable {
					err = kerr.TransactionAbortable
				}
			}
			t.Partitions[i].ErrorCode, rest = cmp.Or(t.Partitions[i].ErrorCode, errorCode(err, version >= otherFenced)), rest[1:]
		}
	}
	return topics
}
