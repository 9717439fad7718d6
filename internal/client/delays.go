package client

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/delaymsg"
	"github.com/raftwood/raftwood/internal/kafkaerr"
)

// AskDelays sends req to the leader of its partition, trying through elections
// until ctx ends. cl needs the option TopicsByName.
func AskDelays(ctx context.Context, cl *kgo.Client, req delaymsg.Request) (resp *delaymsg.Response, err error) {
	err = Retry(ctx, Transient, func() error {
		leader, err := leaderOf(ctx, cl, req.Topic, req.Partition)
		if err != nil {
			return err
		}
		answer, err := cl.Broker(int(leader)).Request(ctx, new(req))
		if err != nil {
			return err
		}
		if resp = answer.(*delaymsg.Response); resp.ErrorMessage != nil {
			return kafkaerr.New(kerr.TypedErrorForCode(resp.ErrorCode), "%s", *resp.ErrorMessage)
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	return resp, err
}

func leaderOf(ctx context.Context, cl *kgo.Client, topic string, partition int32) (int32, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	resp, err := req.RequestWith(ctx, cl)
	if err != nil {
		return -1, err
	}
	for _, t := range resp.Topics {
		if err := kerr.ErrorForCode(t.ErrorCode); err != nil {
			return -1, err
		}
		for _, p := range t.Partitions {
			if p.Partition == partition {
				return p.Leader, kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
	return -1, kerr.UnknownTopicOrPartition
}
