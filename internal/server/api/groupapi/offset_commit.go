package groupapi

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) offsetCommit(ctx context.Context, c wire.Client, req *kmsg.OffsetCommitRequest) kmsg.Response {
	// Only versions 2 to 4 carry a retention. Clients send huge ones for "keep".
	retentionMillis := min(max(req.RetentionTimeMillis, -1), math.MaxInt64/int64(time.Millisecond))
	commit := group.CommitRequest{
		Identity:    identity(req.MemberID, req.InstanceID),
		Generation:  req.Generation,
		KnowsEpochs: req.Version >= 9,
		Retention:   time.Duration(retentionMillis) * time.Millisecond,
		Topics:      make([]group.TopicOffsets, len(req.Topics)),
	}
	for i, t := range req.Topics {
		offsets := make([]group.Offset, len(t.Partitions))
		for j, p := range t.Partitions {
			offsets[j] = group.Offset{Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: wire.OrEmpty(p.Metadata)}
		}
		commit.Topics[i] = group.TopicOffsets{Topic: t.Topic, ID: t.TopicID, Offsets: offsets}
		if req.Version >= 10 {
			commit.Topics[i].Topic, _ = b.Coordinator.Catalog().TopicName(t.TopicID)
		}
	}
	topics := commit.Topics
	err := c.Rights.Check(access.Read, access.Group, req.Group)
	if err == nil {
		commit.Topics = readable(c.Rights, topics)
		err = b.Coordinator.Commit(ctx, req.Group, commit)
	}

	resp := kmsg.NewPtrOffsetCommitResponse()
	for _, t := range topics {
		topic := kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.ID}
		for _, o := range t.Offsets {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitResponseTopicPartition{
				Partition: o.Partition, ErrorCode: kafkaerr.Code(cmp.Or(o.Err, err)),
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}
