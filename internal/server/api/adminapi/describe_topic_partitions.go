package adminapi

import (
	"context"
	"slices"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxPagePartitions is Kafka's default for max.request.partition.size.limit.
const maxPagePartitions = 2000

// describeTopicPartitions is Metadata in pages, by name and then by partition.
func (b Backend) describeTopicPartitions(ctx context.Context, c wire.Client, req *kmsg.DescribeTopicPartitionsRequest) kmsg.Response {
	img := b.Controller.Image()
	names := pagedNames(c.Rights, req, img)
	resp := kmsg.NewPtrDescribeTopicPartitionsResponse()
	var from kmsg.DescribeTopicPartitionsRequestCursor
	if req.Cursor != nil {
		from = *req.Cursor
		at, listed := slices.BinarySearch(names, from.Topic)
		if from.Partition < 0 || !listed && len(req.Topics) > 0 {
			for _, t := range req.Topics {
				resp.Topics = append(resp.Topics, undescribed(t.Topic, kerr.InvalidRequest.Code))
			}
			return resp
		}
		names = names[at:]
	}
	if slices.ContainsFunc(names, func(name string) bool { _, ok := img.Topic(name); return !ok && c.Rights.Sees(name) }) {
		img = b.catchUp(ctx)
	}

	_, reached := b.liveBrokers(c.Listener)
	room := min(max(int(req.ResponsePartitionLimit), 1), maxPagePartitions)
	for _, name := range names {
		if room == 0 {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			break
		}
		if err := c.Rights.Check(access.Describe, access.Topic, name); err != nil {
			resp.Topics = append(resp.Topics, undescribed(name, kafkaerr.Code(err)))
			continue
		}
		t, ok := img.Topic(name)
		if !ok {
			resp.Topics = append(resp.Topics, undescribed(name, absence(name, nil)))
			continue
		}
		rest := b.partitions(t, reached, true)
		if name == from.Topic {
			rest = rest[min(int(from.Partition), len(rest)):]
		}
		page := rest[:min(room, len(rest))]
		room -= len(page)
		out := described(t, page)
		out.AuthorizedOperations = c.Rights.Operations(access.Topic, name)
		resp.Topics = append(resp.Topics, out)
		if len(page) < len(rest) {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: rest[len(page)].Partition}
			break
		}
	}
	return resp
}

// pagedNames returns the topics that are asked for, in order and once each.
func pagedNames(rights *access.Rights, req *kmsg.DescribeTopicPartitionsRequest, img *controller.Image) (names []string) {
	for _, t := range req.Topics {
		names = append(names, t.Topic)
	}
	if len(names) == 0 {
		return visibleTopics(rights, img)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func undescribed(name string, code int16) kmsg.DescribeTopicPartitionsResponseTopic {
	out := kmsg.NewDescribeTopicPartitionsResponseTopic()
	out.Topic, out.ErrorCode = &name, code
	return out
}

func described(t *controller.Topic, page []kmsg.MetadataResponseTopicPartition) kmsg.DescribeTopicPartitionsResponseTopic {
	_, staging := delaymsg.Target(t.Name)
	out := kmsg.NewDescribeTopicPartitionsResponseTopic()
	out.Topic, out.TopicID, out.IsInternal = &t.Name, t.ID, t.Internal || staging
	for _, p := range page {
		out.Partitions = append(out.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
			Partition: p.Partition, LeaderID: p.Leader, LeaderEpoch: p.LeaderEpoch,
			Replicas: p.Replicas, ISR: p.ISR, OfflineReplicas: p.OfflineReplicas,
			// Java's client cannot read null here.
			EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
		})
	}
	return out
}
