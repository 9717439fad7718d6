package shareapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) redrive(ctx context.Context, c wire.Client, req *queuemsg.RedriveRequest) kmsg.Response {
	resp := new(queuemsg.RedriveResponse)
	err := checkRedrive(c.Rights, req)
	if err == nil {
		resp.Sent, resp.Added, err = b.Queues.Redrive(ctx, req)
	}
	if err != nil {
		return &queuemsg.RedriveResponse{ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err)}
	}
	if t, ok := b.Image().TopicByID(req.TopicID); ok {
		for _, id := range t.FormerIDs() {
			resp.FormerIDs = append(resp.FormerIDs, id)
		}
	}
	return resp
}

// checkRedrive asks for the right to write to the topic, since the records come from the client.
func checkRedrive(rights *access.Rights, req *queuemsg.RedriveRequest) error {
	onGroup, onTopic := access.Describe, access.Describe
	if req.Send != nil {
		onGroup, onTopic = access.Read, access.Write
	}
	if err := rights.Check(onGroup, access.Group, queuemsg.RedriveGroup(string(req.Queue))); err != nil {
		return err
	}
	if err := rights.Check(access.Read, access.Topic, req.From.Topic); err != nil {
		return err
	}
	return rights.Check(onTopic, access.Topic, req.Topic)
}
