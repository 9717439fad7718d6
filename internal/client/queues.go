package client

import (
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

const prepareTimeout = 30 * time.Second

var notInTopicName = regexp.MustCompile(`^_|[^A-Za-z0-9._-]`)

// forNewQueue returns the settings in which a queue made here differs from
// Kafka's defaults, which skip what is waiting and drop what fails.
func forNewQueue(queue string) map[string]string {
	return map[string]string{
		queuemsg.Start: "earliest", queuemsg.Isolation: "read_committed", queuemsg.Backoff: "1000",
		queuemsg.DeadLetters: fmt.Sprintf("%.240s.dead", notInTopicName.ReplaceAllString(queue, "-")),
	}
}

// PrepareQueue stores the settings given, and those of forNewQueue if the queue
// does not exist yet. It writes only what differs.
func PrepareQueue(ctx context.Context, cl *kgo.Client, queue string, given map[string]string) error {
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
	return Retry(ctx, Transient, func() error {
		coordinator, err := Coordinator(ctx, cl, queue)
		if err != nil {
			return err
		}
		groups, err := (&kmsg.ShareGroupDescribeRequest{GroupIDs: []string{queue}}).RequestWith(ctx, coordinator)
		if err != nil {
			return err
		}
		isNew := false
		for _, g := range groups.Groups {
			if isNew = g.ErrorCode == kerr.GroupIDNotFound.Code; !isNew && g.ErrorCode != 0 {
				return Refusal(g.ErrorCode, g.ErrorMessage)
			}
		}
		present, err := GroupSettings(ctx, cl, queue)
		if err != nil {
			return err
		}
		defaults, edits := forNewQueue(queue), map[string]*string{}
		for _, s := range present {
			value, wanted := given[s.Name]
			if !wanted && isNew && !s.Set {
				value, wanted = defaults[s.Name]
			}
			if wanted && value != s.Value {
				edits[s.Name] = &value
			}
		}
		return SetGroupSettings(ctx, cl, queue, edits)
	})
}
