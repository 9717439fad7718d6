package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

// ErrNoOffsets means that a seek names no topic, and that its group has none to go by.
// The error also matches [ErrNotFound].
var ErrNoOffsets = errors.New("it has no offsets")

// SeekSpec says where a group's offsets should go.
type SeekSpec struct {
	To Position
	// Topics defaults to all in which the group has offsets. With Topics, the group need not exist yet.
	Topics []string
	// Partitions defaults to all of each topic.
	Partitions []int32
}

// OffsetMove is the change of a group's committed offset in one partition.
type OffsetMove struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      *int64 `json:"from"` // nil if the group has none
	To        int64  `json:"to"`
}

// PlanSeek returns the moves that [Client.Seek] would need, and changes nothing.
func (c *Client) PlanSeek(ctx context.Context, group string, spec SeekSpec) ([]OffsetMove, error) {
	committed, err := c.kadm.FetchOffsets(ctx, group)
	if err != nil {
		return nil, cannotMove(group, err)
	}
	topics := spec.Topics
	if len(topics) == 0 {
		if topics = committed.Partitions().Topics(); len(topics) == 0 {
			return nil, cannotMove(group, inspect.Mark(ErrNotFound, ErrNoOffsets))
		}
	}
	var moves []OffsetMove
	for _, topic := range slices.Compact(slices.Sorted(slices.Values(topics))) {
		spans, err := c.Offsets(ctx, topic, spec.To, spec.Partitions...)
		if err != nil {
			return nil, cannotMove(group, err)
		}
		for _, s := range spans {
			if s.At < s.Start || s.At > s.End {
				return nil, cannotMove(group, s.outside(topic))
			}
			move := OffsetMove{Topic: topic, Partition: s.Partition, To: s.At}
			if old, ok := committed.Lookup(topic, s.Partition); ok {
				move.From = inspect.Known(old.At)
			}
			moves = append(moves, move)
		}
	}
	return moves, nil
}

// Seek commits the To of each move for a group, so that it gets exactly the offsets
// that [Client.PlanSeek] showed. It fails with [ErrInUse] while the group has members.
func (c *Client) Seek(ctx context.Context, group string, moves []OffsetMove) error {
	var offsets kadm.Offsets
	for _, m := range moves {
		if m.To < 0 {
			return cannotMove(group, invalid("offset %d is negative", m.To))
		}
		offsets.AddOffset(m.Topic, m.Partition, m.To, -1)
	}
	results, err := c.kadm.CommitOffsets(ctx, group, offsets)
	err = cmp.Or(err, results.Error())
	// These are how a coordinator refuses a commit from outside a group that has members.
	if errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration) {
		err = kerr.NonEmptyGroup
	}
	return cannotMove(group, err)
}

func cannotMove(group string, cause error) error {
	return inspect.Refusal(fmt.Sprintf("cannot move group %q", group), cause, "")
}

// DeleteGroup deletes a group of any kind, and its offsets. It fails with [ErrInUse]
// while the group has members.
func (c *Client) DeleteGroup(ctx context.Context, group string) error {
	return c.deleteGroup(ctx, group, fmt.Sprintf("cannot delete group %q", group))
}

// DeleteQueue is DeleteGroup, but takes a consumer group of that name for [ErrNotFound].
// The queue's settings remain, and so do its records and dead letters in their topics.
func (c *Client) DeleteQueue(ctx context.Context, queue string) error {
	subject := fmt.Sprintf("cannot delete queue %q", queue)
	described, err := (&kmsg.ShareGroupDescribeRequest{GroupIDs: []string{queue}}).RequestWith(ctx, c.kafka)
	if err != nil {
		return inspect.Refusal(subject, err, "")
	}
	for _, g := range described.Groups {
		if g.ErrorCode != 0 {
			return inspect.ResponseError(subject, g.ErrorCode, g.ErrorMessage)
		}
	}
	return c.deleteGroup(ctx, queue, subject)
}

func (c *Client) deleteGroup(ctx context.Context, group, subject string) error {
	deleted, err := c.kadm.DeleteGroup(ctx, group)
	return inspect.Refusal(subject, cmp.Or(err, deleted.Err), deleted.ErrMessage)
}
