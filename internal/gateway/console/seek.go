package console

import (
	"context"
	"encoding/json"

	"github.com/raftwood/raftwood/admin"
)

// groupWith decodes the body of a request about the group or queue that the URL names.
func (c call) groupWith(body any) (name string, err error) {
	if err := decode(c.request, body); err != nil {
		return "", err
	}
	return c.groupName()
}

func planSeek(ctx context.Context, c call) (any, error) {
	var wanted struct {
		To        string // an admin.Position
		Topic     string // empty for all in which the group has offsets
		Partition *int32 // nil for all
	}
	group, err := c.groupWith(&wanted)
	if err != nil {
		return nil, err
	}
	var spec admin.SeekSpec
	if err := spec.To.UnmarshalText([]byte(wanted.To)); err != nil {
		return nil, invalid("where to move: %v", err)
	}
	if wanted.Topic != "" {
		if err := c.checkTopic(ctx, wanted.Topic); err != nil {
			return nil, err
		}
		spec.Topics = []string{wanted.Topic}
	}
	if wanted.Partition != nil {
		spec.Partitions = []int32{*wanted.Partition}
	}
	return c.admin.PlanSeek(ctx, group, spec)
}

// seek takes the offsets of a preview, since the end or an age lies elsewhere by now.
func seek(ctx context.Context, c call) (any, error) {
	var previewed []struct {
		Topic     string
		Partition int32
		To        json.Number // which is a string if it is large
	}
	group, err := c.groupWith(&previewed)
	if err != nil {
		return nil, err
	}
	if len(previewed) == 0 {
		return nil, invalid("there are no offsets to move")
	}
	var moves []admin.OffsetMove
	for _, m := range previewed {
		to, err := m.To.Int64()
		if err != nil {
			return nil, invalid("%.60q is not an offset", m.To)
		}
		moves = append(moves, admin.OffsetMove{Topic: m.Topic, Partition: m.Partition, To: to})
	}
	return struct{}{}, c.admin.Seek(ctx, group, moves)
}
