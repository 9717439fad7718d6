package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// PositionForms lists what ParsePosition reads.
const PositionForms = "start, end, an offset, a time such as 2026-01-31T09:00:00Z, or an age such as 90m"

// Position is a place in each partition of a topic, as the user wrote it. The
// zero Position is the start.
type Position struct {
	Text   string
	Kind   PositionKind
	Offset int64
	Time   time.Time

	// Committed puts the end where a transaction is open.
	Committed bool
}

type PositionKind int

const (
	AtStart PositionKind = iota
	AtEnd
	AtOffset
	AtTime
)

// ParsePosition reads a time without a zone in the zone of now.
func ParsePosition(text string, now time.Time) (Position, error) {
	word := strings.ToLower(strings.TrimSpace(text))
	switch word {
	case "start", "earliest", "beginning", "oldest":
		return Position{Text: text, Kind: AtStart}, nil
	case "end", "latest":
		return Position{Text: text, Kind: AtEnd}, nil
	}
	if offset, err := strconv.ParseInt(word, 10, 64); err == nil && offset >= 0 {
		return Position{Text: text, Kind: AtOffset, Offset: offset}, nil
	}
	if age, err := time.ParseDuration(strings.TrimPrefix(word, "-")); err == nil && age >= 0 {
		return Position{Text: text, Kind: AtTime, Time: now.Add(-age)}, nil
	}
	stamp := strings.Replace(strings.ToUpper(word), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, stamp, now.Location()); err == nil {
			return Position{Text: text, Kind: AtTime, Time: t}, nil
		}
	}
	return Position{}, errors.New("expected " + PositionForms)
}

// Span is what a partition holds, and where a position lies in it.
type Span struct {
	Partition      int32
	Start, At, End int64
}

// Locate finds a position in the given partitions of a topic, or in all of them.
// An offset may lie outside its span.
func Locate(ctx context.Context, a *kadm.Client, topic string, partitions []int32, p Position) (spans []Span, err error) {
	err = ThroughElection(ctx, func() error {
		spans, err = locate(ctx, a, topic, partitions, p)
		return err
	})
	return spans, err
}

func locate(ctx context.Context, a *kadm.Client, topic string, partitions []int32, p Position) ([]Span, error) {
	detail, err := UserTopic(ctx, a, topic)
	if err != nil {
		return nil, err
	}
	if len(partitions) == 0 {
		partitions = detail.Partitions.Numbers()
	}
	// Only the partitions asked for need a leader, so the errors that count are those in the lists.
	starts, startErr := a.ListStartOffsets(ctx, topic)
	byTime, timeErr := starts, error(nil)
	if p.Kind == AtTime {
		// Negative times mean something else to a broker.
		byTime, timeErr = a.ListOffsetsAfterMilli(ctx, max(0, p.Time.UnixMilli()), topic)
	}
	listEnds := a.ListEndOffsets
	if p.Committed {
		listEnds = a.ListCommittedOffsets
	}
	ends, endErr := listEnds(ctx, topic)

	var spans []Span
	for _, n := range slices.Compact(slices.Sorted(slices.Values(partitions))) {
		if err := CheckPartition(detail, n); err != nil {
			return nil, err
		}
		s := Span{Partition: n}
		for into, listed := range map[*int64]kadm.ListedOffsets{&s.Start: starts, &s.At: byTime, &s.End: ends} {
			o, ok := listed.Lookup(topic, n)
			if !ok || o.Err != nil {
				return nil, Refusal(fmt.Sprintf("no offsets for partition %d of topic %q", n, topic),
					cmp.Or(o.Err, startErr, timeErr, endErr, errors.New("the broker left it out")), "")
			}
			*into = o.Offset
		}
		switch p.Kind {
		case AtEnd:
			s.At = s.End
		case AtOffset:
			s.At = p.Offset
		}
		spans = append(spans, s)
	}
	return spans, nil
}

var leadingDays = regexp.MustCompile(`^(\d{1,5})d`)

// ErrTooFar refuses a delay past delaymsg.MaxDelay.
var ErrTooFar = errors.New("the limit is 10 years")

// ParseDelay reads a delay such as 90s, 1h30m or 7d, rounded up to the millisecond.
func ParseDelay(text string) (time.Duration, error) {
	text = leadingDays.ReplaceAllStringFunc(strings.ToLower(strings.ReplaceAll(text, " ", "")), func(days string) string {
		n, _ := strconv.Atoi(strings.TrimSuffix(days, "d")) // five digits at most
		return strconv.Itoa(24*n) + "h"
	})
	delay, err := time.ParseDuration(text)
	switch {
	case err != nil || delay < 0:
		return 0, errors.New("expected a duration such as 500ms, 90s, 1h30m or 7d")
	case delay > delaymsg.MaxDelay:
		return 0, ErrTooFar
	}
	return (delay + time.Millisecond - 1).Truncate(time.Millisecond), nil
}
