package groupapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) offsetFetch(ctx context.Context, c wire.Client, req *kmsg.OffsetFetchRequest) kmsg.Response {
	reader := b.Coordinator.NewReader()
	reader.RequireStable = req.RequireStable
	if req.Version < 8 {
		return b.fetchOneGroup(ctx, c.Rights, reader, req)
	}
	resp := kmsg.NewPtrOffsetFetchResponse()
	seen := map[string]bool{}
	for _, g := range req.Groups {
		if seen[g.Group] {
			resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: kerr.InvalidRequest.Code})
			continue
		}
		seen[g.Group] = true
		resp.Groups = append(resp.Groups, b.fetchBatchedGroup(ctx, c.Rights, reader, g, req.Version >= 10))
	}
	return resp
}

func (b Backend) fetchBatchedGroup(ctx context.Context, rights *access.Rights, reader *group.Reader, req kmsg.OffsetFetchRequestGroup, byID bool) kmsg.OffsetFetchResponseGroup {
	if err := rights.Check(access.Describe, access.Group, req.Group); err != nil {
		return kmsg.OffsetFetchResponseGroup{Group: req.Group, ErrorCode: kafkaerr.Code(err)}
	}
	fetch := group.FetchRequest{Group: req.Group, MemberID: wire.OrEmpty(req.MemberID), Epoch: req.MemberEpoch}
	if req.Topics != nil { // nil asks for all, unlike empty
		fetch.Topics = make([]group.Partitions, len(req.Topics))
	}
	for i, t := range req.Topics {
		if byID {
			t.Topic, _ = b.Coordinator.Catalog().TopicName(t.TopicID)
		}
		fetch.Topics[i] = group.Partitions{Topic: t.Topic, Partitions: t.Partitions}
	}
	found, err := reader.Offsets(ctx, fetch)

	resp := kmsg.OffsetFetchResponseGroup{Group: req.Group, ErrorCode: kafkaerr.Code(err)}
	for i, t := range found {
		switch {
		case byID && req.Topics != nil && (t.Topic == "" || t.ID != req.Topics[i].TopicID):
			t = refusedTopic(req.Topics[i], kerr.UnknownTopicID)
		case req.Topics == nil && !rights.Sees(t.Topic):
			continue
		case req.Topics != nil:
			if err := rights.Check(access.Describe, access.Topic, t.Topic); err != nil {
				t = refusedTopic(req.Topics[i], err)
			}
		}
		topic := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.ID}
		for _, o := range t.Offsets {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition{
				Partition: o.Partition, Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: new(o.Metadata),
				ErrorCode: kafkaerr.Code(o.Err),
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func refusedTopic(req kmsg.OffsetFetchRequestGroupTopic, err error) group.TopicOffsets {
	topic := group.TopicOffsets{Topic: req.Topic, ID: req.TopicID}
	for _, partition := range req.Partitions {
		topic.Offsets = append(topic.Offsets, group.Offset{Partition: partition, Offset: -1, LeaderEpoch: -1, Err: err})
	}
	return topic
}

// fetchOneGroup answers the versions before batching, as a batch of one.
func (b Backend) fetchOneGroup(ctx context.Context, rights *access.Rights, reader *group.Reader, req *kmsg.OffsetFetchRequest) kmsg.Response {
	batched := kmsg.OffsetFetchRequestGroup{Group: req.Group}
	if req.Topics != nil || req.Version < 2 {
		batched.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
	}
	for i, t := range req.Topics {
		batched.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions}
	}
	found := b.fetchBatchedGroup(ctx, rights, reader, batched, false)

	resp := kmsg.NewPtrOffsetFetchResponse()
	resp.ErrorCode = found.ErrorCode
	for _, t := range found.Topics {
		topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, topic)
	}
	if found.ErrorCode != 0 && req.Version < 2 { // which has no error for the whole request
		for _, t := range req.Topics {
			topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
			for _, partition := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition{
					Partition: partition, Offset: -1, Metadata: new(""), ErrorCode: found.ErrorCode,
				})
			}
			resp.Topics = append(resp.Topics, topic)
		}
	}
	return resp
}
