package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// oneTopic answers a question by name with named, and knows only present by id.
type oneTopic struct{ named, present client.TopicID }

func (o *oneTopic) Request(_ context.Context, req kmsg.Request) (kmsg.Response, error) {
	asked := req.(*kmsg.MetadataRequest).Topics[0]
	topic := kmsg.MetadataResponseTopic{Topic: asked.Topic, TopicID: o.named}
	if asked.Topic == nil {
		if topic.TopicID = asked.TopicID; asked.TopicID != o.present {
			topic.ErrorCode = kerr.UnknownTopicID.Code
		}
	}
	return &kmsg.MetadataResponse{Topics: []kmsg.MetadataResponseTopic{topic}}, nil
}

func TestASubscriptionIsNotMisledByALaggingBroker(t *testing.T) {
	t.Parallel()
	first, second, third := client.TopicID{1}, client.TopicID{2}, client.TopicID{3}
	s := client.NewSubscription([]string{"t"})
	for i, step := range []struct {
		cluster          oneTopic
		found, recreated bool
	}{
		{oneTopic{second, second}, true, false},
		{oneTopic{first, second}, false, false},
		{oneTopic{second, second}, true, false},
		{oneTopic{third, third}, true, true},
		{oneTopic{second, third}, false, false},
		{oneTopic{third, third}, true, false},
	} {
		topics, recreated, err := s.Refresh(t.Context(), &step.cluster)
		if _, found := topics["t"]; err != nil || found != step.found || len(recreated) > 0 != step.recreated || s.ID("t") != step.cluster.present {
			t.Fatalf("step %d: got %v, %v and %v, and the id %v", i, topics, recreated, err, s.ID("t"))
		}
	}
}

func TestABrokerThatIsCutOffCallsNoTopicDeleted(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 3})
	first, unheardOf := brokertest.Client(t, cluster.Addrs()[:1]).SeedBrokers()[0], client.TopicID{1}
	if deleted, err := client.Deleted(t.Context(), first, unheardOf); !deleted || err != nil {
		t.Fatalf("with a controller: got %v and %v", deleted, err)
	}
	if err := errors.Join(cluster.StopNode(2), cluster.StopNode(3)); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if deleted, err := client.Deleted(ctx, first, unheardOf); deleted || err == nil {
		t.Fatalf("with none: got %v and %v", deleted, err)
	}
}
