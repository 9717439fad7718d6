package console

import "context"

// maxGroupBytes is the most that Kafka's protocol can carry as a name.
const maxGroupBytes = 1<<15 - 1

func (c call) groupName() (string, error) {
	name := c.param("name")
	if name == "" || len(name) > maxGroupBytes {
		return "", invalid("give a name of 1 to %d bytes", maxGroupBytes)
	}
	return name, nil
}

// groupWith decodes the body of a request about the group or queue that the URL names.
func (c call) groupWith(body any) (name string, err error) {
	if err := decode(c.request, body); err != nil {
		return "", err
	}
	return c.groupName()
}

func listGroups(ctx context.Context, c call) (any, error) { return c.admin.Groups(ctx) }

func showGroup(ctx context.Context, c call) (any, error) {
	name, err := c.groupName()
	if err != nil {
		return nil, err
	}
	return c.admin.Group(ctx, name)
}

func listQueues(ctx context.Context, c call) (any, error) { return c.admin.Queues(ctx) }

func showQueue(ctx context.Context, c call) (any, error) {
	name, err := c.groupName()
	if err != nil {
		return nil, err
	}
	return c.admin.Queue(ctx, name)
}
