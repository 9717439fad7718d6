package admin

import (
	"context"
	"time"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

// A Position is a place in each partition of a topic. The zero Position is the start.
type Position struct{ at inspect.Position }

// AtStart is the oldest record that a partition still has.
func AtStart() Position { return Position{} }

// AtEnd is the offset after a partition's last committed record.
func AtEnd() Position { return Position{inspect.Position{Kind: inspect.AtEnd}} }

// AtOffset is the same offset in each partition.
func AtOffset(offset int64) Position {
	return Position{inspect.Position{Kind: inspect.AtOffset, Offset: offset}}
}

// AtTime is the first record with a timestamp of t or later, or the end if there is none.
func AtTime(t time.Time) Position { return Position{inspect.Position{Kind: inspect.AtTime, Time: t}} }

// UnmarshalText reads "start", "end", an offset, a time such as 2026-01-31T09:00:00Z,
// or an age such as 90m. A time without a zone is local.
func (p *Position) UnmarshalText(text []byte) (err error) {
	p.at, err = inspect.ParsePosition(string(text), time.Now())
	return inspect.Mark(ErrInvalid, err)
}

// Span is what a partition holds, from Start up to but not including End, and the
// offset At which a position lies. Only [AtOffset] can lie outside.
type Span struct {
	Partition      int32
	Start, At, End int64
}

func (s Span) outside(topic string) error {
	return invalid("offset %d is outside partition %d of topic %q, which runs from %d to %d", s.At, s.Partition, topic, s.Start, s.End)
}

// Offsets finds a position in the given partitions of a topic, or else in all.
func (c *Client) Offsets(ctx context.Context, topic string, at Position, partitions ...int32) (spans []Span, err error) {
	found, err := inspect.Locate(ctx, c.kadm, topic, partitions, at.at)
	for _, s := range found {
		spans = append(spans, Span(s))
	}
	return spans, err
}
