package admin

import (
	"context"
	"fmt"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// QueueSetting is one of a queue's settings, with the value that each source has given, or nil.
// The first of Operator, Worker and Initial is in force.
type QueueSetting struct {
	Value  string `json:"value"`
	Source string `json:"source"` // "operator", "worker", "initial" or "default"

	Operator *string `json:"operator,omitempty"` // from AlterQueue, or any Kafka tool
	Worker   *string `json:"worker,omitempty"`   // from the workers' code
	Initial  *string `json:"initial,omitempty"`  // from the queue's creation, or from before feature level 2
}

func queueSetting(s client.GroupSetting) QueueSetting {
	from := func(source queuemsg.Source) *string {
		if value, given := s.From[source]; given {
			return &value
		}
		return nil
	}
	setting := QueueSetting{s.Value, "default", from(queuemsg.Operator), from(queuemsg.Worker), from(queuemsg.Initial)}
	if s.Set {
		setting.Source = string(s.Source)
	}
	return setting
}

// QueueSettings returns all the settings of a queue, which need not exist yet, by name.
func (c *Client) QueueSettings(ctx context.Context, queue string) (map[string]QueueSetting, error) {
	present, err := client.GroupSettings(ctx, c.kafka, queue)
	if err != nil {
		return nil, inspect.Refusal(fmt.Sprintf("queue %q", queue), err, "")
	}
	settings := map[string]QueueSetting{}
	for _, s := range present {
		settings[s.Name] = queueSetting(s)
	}
	return settings, nil
}
