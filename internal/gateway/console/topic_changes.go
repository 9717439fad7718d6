package console

import (
	"context"

	"github.com/raftwood/raftwood/admin"
)

// topicWith decodes the body of a request about the topic that the URL names.
func (c call) topicWith(ctx context.Context, body any) (name string, err error) {
	if err := decode(c.request, body); err != nil {
		return "", err
	}
	return c.param("name"), c.checkTopic(ctx, c.param("name"))
}

func growTopic(ctx context.Context, c call) (any, error) {
	var wanted struct{ Partitions int32 }
	name, err := c.topicWith(ctx, &wanted)
	if err != nil {
		return nil, err
	}
	if wanted.Partitions < 1 {
		return nil, invalid("give the number of partitions that the topic should have")
	}
	return struct{}{}, c.admin.AlterTopic(ctx, name, admin.TopicChanges{Partitions: wanted.Partitions})
}

func deleteTopic(ctx context.Context, c call) (any, error) {
	var typed struct{ Confirmation string }
	name, err := c.topicWith(ctx, &typed)
	if err != nil {
		return nil, err
	}
	if typed.Confirmation != name {
		return nil, invalid("nothing was deleted: type the topic's name, %s, to confirm", name)
	}
	return struct{}{}, c.admin.DeleteTopic(ctx, name)
}
