package client

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// ErrNoMajority is for a partition that cannot elect a leader until a broker returns.
var ErrNoMajority = kafkaerr.New(kerr.LeaderNotAvailable, "it has no leader, and most of its replicas are down")

// SurveyDelays is AskDelays for a listing, which is of more use with a gap than late. It
// waits for an election, but returns ErrNoMajority where there can be none.
func SurveyDelays(ctx context.Context, cl *kgo.Client, req delaymsg.Request) (resp *delaymsg.Response, err error) {
	electing := func(err error) bool { return Transient(err) && !errors.Is(err, ErrNoMajority) }
	err = atLeaderWhile(ctx, cl, req, electing, func(leader *kgo.Broker, _ TopicID) error {
		answer, err := leader.Request(ctx, new(req))
		if err != nil {
			return err
		}
		resp = answer.(*delaymsg.Response)
		return Refusal(resp.ErrorCode, resp.ErrorMessage)
	})
	return resp, err
}

// hasMajority relies on metadata listing only the brokers that are up.
func hasMajority(replicas []int32, live []kmsg.MetadataResponseBroker) bool {
	up := 0
	for _, b := range live {
		if slices.Contains(replicas, b.NodeID) {
			up++
		}
	}
	return up > len(replicas)/2
}
