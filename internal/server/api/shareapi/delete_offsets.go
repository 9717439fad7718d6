package shareapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

var errNoOffsets = kafkaerr.New(kerr.UnknownTopicOrPartition, "the group has no offsets in a topic of that name")

func (b Backend) deleteOffsets(ctx context.Context, c wire.Client, req *kmsg.DeleteShareGroupOffsetsRequest) kmsg.Response {
	resp := kmsg.NewPtrDeleteShareGroupOffsetsResponse()
	doomed := map[[16]byte]bool{}
	for _, asked := range req.Topics {
		out := kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: asked.Topic}
		if err := c.Rights.Check(access.Read, access.Topic, asked.Topic); err != nil {
			out.ErrorCode, out.ErrorMessage = kafkaerr.Code(err), kafkaerr.Message(err)
		} else if t, ok := b.Image().Topic(asked.Topic); ok {
			out.TopicID, doomed[t.ID] = t.ID, true
		}
		resp.Topics = append(resp.Topics, out)
	}
	had, err := b.Queues.Forget(ctx, req.GroupID, doomed)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage, resp.Topics = kafkaerr.Code(err), kafkaerr.Message(err), nil
	}
	for i := range resp.Topics {
		if t := &resp.Topics[i]; t.ErrorCode == 0 && !had[t.TopicID] {
			t.ErrorCode, t.ErrorMessage = kafkaerr.Code(errNoOffsets), kafkaerr.Message(errNoOffsets)
		}
	}
	return resp
}
