package httpapi

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// metadataAge is how soon added partitions are noticed.
const metadataAge = time.Second

// layout is where a topic's partitions are.
type layout struct {
	name    string
	id      client.TopicID
	leaders []int32 // by partition; negative for none
}

func (l layout) check(partition int32) error {
	if int(partition) >= len(l.leaders) {
		return invalid("there is no partition %d: topic %q has %d partitions", partition, l.name, len(l.leaders))
	}
	return nil
}

// How describe gets its answer.
type freshness int

const (
	cached freshness = iota
	fresh
	creating // a missing topic is created, if the cluster does that
)

func describe(ctx context.Context, cl *kgo.Client, topic string, how freshness) (l layout, err error) {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}, AllowAutoTopicCreation: how == creating}
	var resp *kmsg.MetadataResponse
	if how == cached {
		resp, err = cl.RequestCachedMetadata(ctx, req, metadataAge)
	} else {
		resp, err = req.RequestWith(ctx, cl)
	}
	if err != nil {
		return l, err
	}
	if len(resp.Topics) != 1 || resp.Topics[0].ErrorCode == kerr.UnknownTopicOrPartition.Code {
		return l, kafkaerr.New(kerr.UnknownTopicOrPartition, "topic %q does not exist", topic)
	}
	t := resp.Topics[0]
	if err := kerr.ErrorForCode(t.ErrorCode); err != nil {
		return l, fmt.Errorf("topic %q: %w", topic, err)
	}
	l = layout{topic, t.TopicID, make([]int32, len(t.Partitions))}
	for _, p := range t.Partitions {
		l.leaders[p.Partition] = p.Leader
	}
	return l, nil
}

// lookUp is describe through an election, and the moment that a new topic takes to reach every broker.
func lookUp(ctx context.Context, cl *kgo.Client, topic string, how freshness) (l layout, err error) {
	err = client.Retry(ctx, client.UntilKnown(passing), func() (err error) {
		l, err = describe(ctx, cl, topic, how)
		return err
	})
	return l, err
}

// find is lookUp for a topic that the cache lacks.
func find(ctx context.Context, cl *kgo.Client, topic string, how freshness) (layout, error) {
	if l, err := describe(ctx, cl, topic, cached); err == nil {
		return l, nil
	}
	return lookUp(ctx, cl, topic, how)
}
