package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// RetentionHold is a queue for which a topic keeps records past retention.ms.
type RetentionHold struct {
	Queue      Name    `json:"queue"`
	Offsets    int64   `json:"offsets"`
	Partitions []int32 `json:"partitions"`
}

// RetentionHolds returns by name the queues that hold a topic's retention back, of
// those that the user may describe. The error may be [ErrIncomplete].
func (c *Client) RetentionHolds(ctx context.Context, topic string) ([]RetentionHold, error) {
	detail, err := inspect.Topic(ctx, c.kadm, topic)
	if err != nil {
		return nil, err
	}
	asked := []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: topic, Partitions: detail.Partitions.Numbers()}}
	queues, unknown := listGroups(ctx, c.kafka, "share")
	holds := []RetentionHold{}
	for _, q := range queues {
		req := kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: q.Group, Topics: asked}}}
		resp, err := req.RequestWith(ctx, c.kafka.Broker(int(q.Coordinator)))
		hold := RetentionHold{Queue: Name(q.Group)}
		if err == nil {
			err = hold.add(resp)
		}
		if hold.Offsets > 0 {
			holds = append(holds, hold)
		}
		if !errors.Is(err, kerr.GroupAuthorizationFailed) {
			unknown = cmp.Or(unknown, inspect.Refusal(fmt.Sprintf("queue %q", q.Group), err, ""))
		}
	}
	return holds, inspect.Incomplete(unknown)
}

func (h *RetentionHold) add(resp *kmsg.DescribeShareGroupOffsetsResponse) (err error) {
	for _, g := range resp.Groups {
		err = client.Refusal(g.ErrorCode, g.ErrorMessage)
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				if held := queuemsg.CountsOf(&p.UnknownTags).Held; held > 0 {
					h.Offsets, h.Partitions = h.Offsets+held, append(h.Partitions, p.Partition)
				}
			}
		}
	}
	slices.Sort(h.Partitions)
	return err
}
