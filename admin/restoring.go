package admin

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

// restoring reports whether a topic is known to be in the middle of a restore.
func (c *Client) restoring(ctx context.Context, topic string) bool {
	resp, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}).RequestWith(ctx, c.kafka)
	return err == nil && slices.ContainsFunc(resp.Topics, clustermsg.IsRestoring)
}
