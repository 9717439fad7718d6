package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// offsetsTimeout bounds the wait for partitions that have no leader, where a
// listing is of more use with gaps than not at all.
const offsetsTimeout = 3 * time.Second

// Topic describes one topic, without creating it.
func Topic(ctx context.Context, a *kadm.Client, topic string) (kadm.TopicDetail, error) {
	details, err := a.ListTopicsWithInternal(ctx, topic)
	detail, found := details[topic]
	if err == nil && !found {
		err = kerr.UnknownTopicOrPartition
	}
	return detail, Refusal(fmt.Sprintf("topic %q", topic), cmp.Or(err, detail.Err), "")
}

// HoldsRecords is false for the internal topics that clients cannot read or write.
func HoldsRecords(topic kadm.TopicDetail) bool {
	_, staging := delaymsg.Target(topic.Topic)
	return staging || !topic.IsInternal
}

// UserTopic is Topic, for one whose records clients may read and write.
func UserTopic(ctx context.Context, a *kadm.Client, topic string) (kadm.TopicDetail, error) {
	detail, err := Topic(ctx, a, topic)
	if err == nil && !HoldsRecords(detail) {
		err = Mark(ErrInvalid, fmt.Errorf("topic %q is the cluster's own: clients cannot read or write it", topic))
	}
	return detail, err
}

// CheckPartition fails if the topic has no partition n.
func CheckPartition(topic kadm.TopicDetail, n int32) error {
	if _, ok := topic.Partitions[n]; !ok {
		return Mark(ErrNotFound, fmt.Errorf("topic %q has no partition %d: they run from 0 to %d", topic.Topic, n, len(topic.Partitions)-1))
	}
	return nil
}

// Offsets returns the starts and ends of the topics, with gaps where it gets none.
func Offsets(ctx context.Context, a *kadm.Client, topics ...string) (starts, ends kadm.ListedOffsets) {
	if len(topics) == 0 { // which kadm takes for all
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, offsetsTimeout)
	defer cancel()
	var lookups sync.WaitGroup
	lookups.Go(func() { starts, _ = a.ListStartOffsets(ctx, topics...) })
	lookups.Go(func() { ends, _ = a.ListEndOffsets(ctx, topics...) })
	lookups.Wait()
	return starts, ends
}

// Staging is a topic's staging topic.
type Staging struct {
	Topic      string
	Partitions int32 // 0 if nothing has ever been staged
}

// FindStaging takes the name of either topic, and creates neither.
func FindStaging(ctx context.Context, a *kadm.Client, topic string) (Staging, error) {
	topic, _ = delaymsg.Target(topic)
	s := Staging{Topic: delaymsg.Staging(topic)}
	detail, err := UserTopic(ctx, a, topic)
	if err != nil {
		return s, err
	}
	// Asking for its metadata by name would create it.
	switch _, err := Configs(ctx, a, s.Topic); {
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.InvalidTopicException):
		return s, nil
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		if all, err := a.ListTopicsWithInternal(ctx); err != nil || !all.Has(s.Topic) {
			return s, err
		}
	case err != nil:
		return s, err
	}
	s.Partitions = int32(len(detail.Partitions))
	return s, nil
}

// Configs returns all of a topic's settings.
func Configs(ctx context.Context, a *kadm.Client, topic string) ([]kadm.Config, error) {
	described, err := a.DescribeTopicConfigs(ctx, topic)
	resource, missing := described.On(topic, nil)
	return resource.Configs, Refusal(fmt.Sprintf("topic %q", topic), cmp.Or(err, missing, resource.Err), resource.ErrMessage)
}

// SourceName says in a word where the value of a topic's or a broker's setting was set.
func SourceName(source kmsg.ConfigSource) string {
	switch source {
	case kmsg.ConfigSourceDynamicTopicConfig:
		return "topic"
	case kmsg.ConfigSourceDynamicDefaultBrokerConfig:
		return "cluster"
	case kmsg.ConfigSourceStaticBrokerConfig:
		return "broker"
	}
	return "default"
}
