package console

import (
	"context"

	inspect "github.com/raftwood/raftwood/admin"
)

// maxGroupBytes is the most that Kafka's protocol can carry as a name.
const maxGroupBytes = 1<<15 - 1

func (c call) groupName() (string, error) {
	name := c.param("name")
	if name == "" || len(name) > maxGroupBytes {
		return "", invalid("give a name of 1 to %d bytes", maxGroupBytes)
	}
	return name, nil
}

func listGroups(ctx context.Context, c call) (any, error) { return inspect.Groups(ctx, c.client) }

func showGroup(ctx context.Context, c call) (any, error) {
	name, err := c.groupName()
	if err != nil {
		return nil, err
	}
	return inspect.Group(ctx, c.admin, name)
}

func listQueues(ctx context.Context, c call) (any, error) { return inspect.Queues(ctx, c.client) }

func showQueue(ctx context.Context, c call) (any, error) {
	name, err := c.groupName()
	if err != nil {
		return nil, err
	}
	return inspect.Queue(ctx, c.client, name)
}
