package admin

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

// TopicSpec says how to create a topic. A field that is zero takes the cluster's default.
type TopicSpec struct {
	Partitions int32
	Replicas   int16
	Settings   map[string]string
}

// CreateTopic fails with [ErrExists] if the name is taken. The summary has only the
// name unless the user may describe the topic's settings.
func (c *Client) CreateTopic(ctx context.Context, topic string, spec TopicSpec) (TopicSummary, error) {
	const byDefault = -1
	made, err := c.kadm.CreateTopic(ctx, cmp.Or(spec.Partitions, byDefault), cmp.Or(spec.Replicas, byDefault), pointers(spec.Settings), topic)
	if err != nil {
		return TopicSummary{}, inspect.Refusal(fmt.Sprintf("cannot create topic %q", topic), err, made.ErrMessage)
	}
	return TopicSummary{Name: topic, Partitions: max(0, int(made.NumPartitions)), Replicas: max(0, int(made.ReplicationFactor))}, nil
}

// TopicChanges are [Changes] to a topic's settings, and to its size.
type TopicChanges struct {
	Set   map[string]string
	Reset []string
	// Partitions, unless it is zero, is the number to which the topic grows. Most keys
	// then go to another partition than before.
	Partitions int32
}

// AlterTopic changes a topic's settings, and then adds partitions. A mistake in either
// half changes nothing.
func (c *Client) AlterTopic(ctx context.Context, topic string, changes TopicChanges) error {
	configs, err := Changes{changes.Set, changes.Reset}.configs()
	if err != nil {
		return err
	}
	subject := fmt.Sprintf("cannot alter topic %q", topic)
	grow := func(request func(context.Context, int, ...string) (kadm.CreatePartitionsResponses, error)) error {
		if changes.Partitions == 0 {
			return nil
		}
		grown, err := request(ctx, int(changes.Partitions), topic)
		return inspect.Refusal(subject, cmp.Or(err, grown.Error()), grown[topic].ErrMessage)
	}
	if len(configs) > 0 {
		if err := grow(c.kadm.ValidateUpdatePartitions); err != nil {
			return err
		}
		altered, err := c.kadm.AlterTopicConfigs(ctx, configs, topic)
		outcome, missing := altered.On(topic, nil)
		if err := cmp.Or(err, missing, outcome.Err); err != nil {
			return inspect.Refusal(subject, err, outcome.ErrMessage)
		}
		subject = fmt.Sprintf("changed the settings of topic %q, but cannot add partitions", topic)
	}
	return grow(c.kadm.UpdatePartitions)
}

// DeleteTopic deletes a topic and its records, the delayed ones included.
func (c *Client) DeleteTopic(ctx context.Context, topic string) error {
	deleted, err := c.kadm.DeleteTopic(ctx, topic)
	return inspect.Refusal(fmt.Sprintf("cannot delete topic %q", topic), err, deleted.ErrMessage)
}

// DeleteRecords deletes the records before a position, in the given partitions or else in
// all. It does not wait for groups or queues to read them. [Client.Offsets] is its preview.
// After an error that is not [ErrInvalid], some partitions may be done.
func (c *Client) DeleteRecords(ctx context.Context, topic string, before Position, partitions ...int32) error {
	subject := fmt.Sprintf("cannot delete records of topic %q", topic)
	spans, err := c.Offsets(ctx, topic, before, partitions...)
	if err != nil {
		return inspect.Refusal(subject, err, "")
	}
	var offsets kadm.Offsets
	for _, s := range spans {
		if s.At < 0 || s.At > s.End {
			return inspect.Refusal(subject, s.outside(topic), "")
		}
		offsets.AddOffset(topic, s.Partition, s.At, -1)
	}
	deleted, err := c.kadm.DeleteRecords(ctx, offsets)
	return inspect.Refusal(subject, cmp.Or(err, deleted.Error()), "")
}
