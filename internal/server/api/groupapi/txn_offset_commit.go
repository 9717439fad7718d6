package groupapi

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// txnCommitTopicIDs is the first version of TxnOffsetCommit with topic ids, and with the error codes of member epochs.
const txnCommitTopicIDs = 6

func (b Backend) txnOffsetCommit(ctx context.Context, c wire.Client, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	commit := group.CommitRequest{
		Identity:    identity(req.MemberID, req.InstanceID),
		Generation:  req.Generation,
		KnowsEpochs: req.Version >= txnCommitTopicIDs,
		Retention:   -1,
		Topics:      make([]group.TopicOffsets, len(req.Topics)),
	}
	for i, t := range req.Topics {
		offsets := make([]group.Offset, len(t.Partitions))
		for j, p := range t.Partitions {
			offsets[j] = group.Offset{Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: wire.OrEmpty(p.Metadata)}
		}
		commit.Topics[i] = group.TopicOffsets{Topic: t.Topic, ID: t.TopicID, Offsets: offsets}
		if req.Version >= txnCommitTopicIDs {
			commit.Topics[i].Topic, _ = b.Coordinator.Catalog().TopicName(t.TopicID)
		}
	}
	confirm := func(ctx context.Context, shard int32) (int64, error) {
		// From version 5 no AddOffsetsToTxn comes first.
		began, err := b.ConfirmOffsets(ctx, req.TransactionalID, req.ProducerID, req.ProducerEpoch, shard, req.Version >= 5)
		return began, relayRefusal(err, req.Version)
	}
	topics := commit.Topics
	err := c.Rights.Check(access.Write, access.TransactionalID, req.TransactionalID)
	if err == nil {
		err = c.Rights.Check(access.Read, access.Group, req.Group)
	}
	if err == nil {
		commit.Topics = readable(c.Rights, topics)
		err = b.Coordinator.Stage(ctx, req.Group, group.Transaction{ProducerID: req.ProducerID, Epoch: req.ProducerEpoch, Confirm: confirm}, commit)
	}

	resp := kmsg.NewPtrTxnOffsetCommitResponse()
	for _, t := range topics {
		topic := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.ID}
		for _, o := range t.Offsets {
			topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{
				Partition: o.Partition, ErrorCode: kafkaerr.Code(cmp.Or(o.Err, err)),
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

// relayRefusal turns a transaction coordinator's error into one that clients
// know from a group's coordinator.
func relayRefusal(err error, version int16) error {
	switch code, coded := errors.AsType[*kerr.Error](err); {
	case err == nil:
		return nil
	case !coded || code.Retriable || code == kerr.ConcurrentTransactions:
		return kerr.CoordinatorLoadInProgress
	case code == kerr.ProducerFenced:
		return kerr.InvalidProducerEpoch
	case code == kerr.TransactionAbortable && version < 4:
		return kerr.InvalidTxnState
	}
	return err
}
