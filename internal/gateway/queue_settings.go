package gateway

import (
	"context"
	"fmt"
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/queuemsg"
)

var notInTopicName = regexp.MustCompile(`^_|[^A-Za-z0-9._-]`)

// prepareQueue gives a new queue the defaults of the SDK's worker, where it has no setting yet.
func prepareQueue(ctx context.Context, cl *kgo.Client, queue string) error {
	defaults := map[string]string{
		queuemsg.Start: "earliest", queuemsg.Isolation: "read_committed", queuemsg.Backoff: "1000",
		queuemsg.DeadLetters: fmt.Sprintf("%.240s.dead", notInTopicName.ReplaceAllString(queue, "-")),
	}
	return client.Retry(ctx, client.Transient, func() error {
		described, err := (&kmsg.ShareGroupDescribeRequest{GroupIDs: []string{queue}}).RequestWith(ctx, cl)
		if err != nil {
			return err
		}
		for _, g := range described.Groups {
			if g.ErrorCode != kerr.GroupIDNotFound.Code {
				return client.Refusal(g.ErrorCode, g.ErrorMessage)
			}
		}
		present, err := client.GroupSettings(ctx, cl, queue)
		if err != nil {
			return err
		}
		edits := map[string]*string{}
		for _, s := range present {
			if value, ok := defaults[s.Name]; ok && !s.Set {
				edits[s.Name] = &value
			}
		}
		return client.SetGroupSettings(ctx, cl, queue, edits)
	})
}
