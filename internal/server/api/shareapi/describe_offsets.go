package shareapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/queue"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

type describedTopic = kmsg.DescribeShareGroupOffsetsResponseGroupTopic

func (b Backend) describeOffsets(ctx context.Context, c wire.Client, req *kmsg.DescribeShareGroupOffsetsRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeShareGroupOffsetsResponse()
	groupID := func(g kmsg.DescribeShareGroupOffsetsRequestGroup) string { return g.GroupID }
	for _, g := range wire.DistinctBy(req.Groups, groupID) {
		var all []queue.Status
		err := c.Rights.Check(access.Describe, access.Group, g.GroupID)
		if err == nil {
			all, err = b.Queues.Describe(ctx, g.GroupID, b.idsOf(g.Topics))
		}
		out := kmsg.DescribeShareGroupOffsetsResponseGroup{GroupID: g.GroupID, ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err)}
		if err == nil && g.Topics == nil {
			out.Topics = b.allTopics(c.Rights, all)
		} else if err == nil {
			out.Topics = b.namedTopics(c.Rights, all, g.Topics)
		}
		resp.Groups = append(resp.Groups, out)
	}
	return resp
}

// idsOf returns nil for nil, which asks for all topics.
func (b Backend) idsOf(asked []kmsg.DescribeShareGroupOffsetsRequestGroupTopic) map[[16]byte]bool {
	if asked == nil {
		return nil
	}
	ids := map[[16]byte]bool{}
	for _, a := range asked {
		if t, ok := b.Image().Topic(a.Topic); ok {
			ids[t.ID] = true
		}
	}
	return ids
}

func (b Backend) allTopics(rights *access.Rights, all []queue.Status) (topics []describedTopic) {
	img, position := b.Image(), map[[16]byte]int{}
	for _, s := range all {
		t, ok := img.TopicByID(s.Topic)
		if !ok || !rights.Sees(t.Name) {
			continue
		}
		if _, ok := position[s.Topic]; !ok {
			position[s.Topic], topics = len(topics), append(topics, describedTopic{Topic: t.Name, TopicID: t.ID})
		}
		out := &topics[position[s.Topic]]
		out.Partitions = append(out.Partitions, described(s))
	}
	return topics
}

// namedTopics gives -1, and no error, where the group has no state.
func (b Backend) namedTopics(rights *access.Rights, all []queue.Status, asked []kmsg.DescribeShareGroupOffsetsRequestGroupTopic) (topics []describedTopic) {
	known := map[queue.Partition]queue.Status{}
	for _, s := range all {
		known[s.Partition] = s
	}
	for _, a := range asked {
		out := describedTopic{Topic: a.Topic}
		denial := rights.Check(access.Describe, access.Topic, a.Topic)
		if t, ok := b.Image().Topic(a.Topic); ok && denial == nil {
			out.TopicID = t.ID
		}
		for _, index := range a.Partitions {
			p := kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition{Partition: index, StartOffset: -1, LeaderEpoch: -1, Lag: -1}
			p.ErrorCode, p.ErrorMessage = kafkaerr.Code(denial), kafkaerr.Message(denial)
			if s, ok := known[queue.Partition{Topic: out.TopicID, Index: index}]; ok {
				p = described(s)
			}
			out.Partitions = append(out.Partitions, p)
		}
		topics = append(topics, out)
	}
	return topics
}

func described(s queue.Status) kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition {
	p := kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition{Partition: s.Index, StartOffset: s.Start, LeaderEpoch: s.Epoch, Lag: s.Lag}
	s.Put(&p.UnknownTags)
	return p
}
