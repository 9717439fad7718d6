package console

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client/inspect"
)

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
	moves, err := c.admin.PlanSeek(ctx, group, spec)
	if err != nil {
		return nil, err
	}
	type plannedMove struct {
		admin.OffsetMove
		TopicID string `json:"topicId"`
	}
	plan, id := []plannedMove{}, ""
	for i, m := range moves {
		if i == 0 || m.Topic != moves[i-1].Topic {
			if id, err = c.topicID(ctx, m.Topic); err != nil {
				return nil, err
			}
		}
		plan = append(plan, plannedMove{m, id})
	}
	return plan, nil
}

// A previewedMove is a move of a plan, as the page hands it back. A large offset is a string.
type previewedMove struct {
	Topic, TopicID string
	Partition      int32
	From, To       json.Number // From is empty if the group had no offset
}

// seek takes the offsets of a preview, since the end or an age lies elsewhere by now.
func seek(ctx context.Context, c call) (any, error) {
	var previewed []previewedMove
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
	if err := c.checkPreview(ctx, group, previewed); err != nil {
		return nil, err
	}
	return struct{}{}, c.admin.Seek(ctx, group, moves)
}

// checkPreview fails if the moves would skip or repeat other records than the user was told.
// An offset that is at its target passes, so that a move whose answer was lost can be sent again.
func (c call) checkPreview(ctx context.Context, group string, previewed []previewedMove) error {
	committed, err := c.kadm.FetchOffsets(ctx, group)
	if err != nil {
		return inspect.Refusal(fmt.Sprintf("cannot move group %q", group), err, "")
	}
	for i, m := range previewed {
		if i == 0 || m.Topic != previewed[i-1].Topic {
			if err := c.checkTopicID(ctx, m.Topic, m.TopicID); err != nil {
				return err
			}
		}
		var now json.Number
		if o, ok := committed.Lookup(m.Topic, m.Partition); ok && o.At >= 0 {
			now = json.Number(strconv.FormatInt(o.At, 10))
		}
		if now != m.From && now != m.To {
			return refuse(http.StatusConflict, "nothing was moved: the group's offset in partition %d of topic %q has changed since the preview; "+
				"stop its consumers, and preview again", m.Partition, m.Topic)
		}
	}
	return nil
}
