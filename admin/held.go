package admin

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

// Held counts the offsets that delay.ms hides from consumers, in the given topics or else in
// all that the user may describe. It leaves out the topics that have none. The error may be
// [ErrIncomplete].
func (c *Client) Held(ctx context.Context, topics ...string) (map[string]int64, error) {
	details, err := c.kadm.ListTopics(ctx, topics...)
	if err != nil {
		return nil, inspect.Refusal("cannot list topics", err, "")
	}
	for _, d := range details {
		if d.Err != nil {
			return nil, inspect.Refusal(fmt.Sprintf("topic %q", d.Topic), d.Err, "")
		}
	}
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	// In this order, a record that is appended in between does not count as hidden.
	stored := c.endOffsets(ctx, details, debuggingReplica)
	visible := c.endOffsets(ctx, details, consumerReplica)
	held := map[string]int64{}
	details.EachPartition(func(p kadm.PartitionDetail) {
		all, shown := listedOffset(stored, p.Topic, p.Partition), listedOffset(visible, p.Topic, p.Partition)
		if all == nil || shown == nil {
			err = errNoLeader(p.Topic, p.Partition)
		} else if *all > *shown {
			held[p.Topic] += *all - *shown
		}
	})
	return held, inspect.Incomplete(err)
}

// Who asks for offsets, in Kafka's protocol.
const (
	consumerReplica  = -1
	debuggingReplica = -2
)

// endOffsets asks only the partitions that have a leader, and leaves out those that do not answer.
func (c *Client) endOffsets(ctx context.Context, details kadm.TopicDetails, replica int32) kadm.ListedOffsets {
	const latest = -1
	req, ends := kmsg.ListOffsetsRequest{ReplicaID: replica}, kadm.ListedOffsets{}
	for name, d := range details {
		asked := kmsg.ListOffsetsRequestTopic{Topic: name}
		for n, p := range d.Partitions {
			if p.Leader >= 0 {
				asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: n, CurrentLeaderEpoch: -1, Timestamp: latest})
			}
		}
		if len(asked.Partitions) > 0 {
			req.Topics, ends[name] = append(req.Topics, asked), map[int32]kadm.ListedOffset{}
		}
	}
	if len(req.Topics) == 0 {
		return nil
	}
	for _, shard := range c.kafka.RequestSharded(ctx, &req) {
		if shard.Err != nil {
			continue
		}
		for _, t := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
			for _, p := range t.Partitions {
				if ends[t.Topic] != nil && p.ErrorCode == 0 {
					ends[t.Topic][p.Partition] = kadm.ListedOffset{Offset: p.Offset}
				}
			}
		}
	}
	return ends
}
