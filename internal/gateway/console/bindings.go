package console

import (
	"context"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/routing"
)

type binding struct {
	Topic   admin.Name      `json:"topic"`
	Key     admin.Name      `json:"key"`
	Headers [][2]admin.Name `json:"headers"`
	Any     bool            `json:"any"`
}

func listBindings(ctx context.Context, c call) (any, error) {
	queue, err := c.groupName()
	if err != nil {
		return nil, err
	}
	settings, err := c.admin.QueueSettings(ctx, queue)
	if err != nil {
		return nil, err
	}
	parsed, err := routing.Parse(settings[queuemsg.Bindings].Value)
	bindings := []binding{}
	for _, b := range parsed {
		headers := [][2]admin.Name{}
		for _, h := range b.Headers {
			headers = append(headers, [2]admin.Name{admin.Name(h.Name), admin.Name(h.Value)})
		}
		bindings = append(bindings, binding{admin.Name(b.Topic), admin.Name(b.Key), headers, b.Any})
	}
	return bindings, err
}
