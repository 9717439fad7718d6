package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

const positionForms = "start, end, an offset, a time such as 2026-01-31T09:00:00Z, or an age such as 90m"

// position is a place in each partition of a topic, as the user wrote it. It
// is a flag's value; the zero position is the start.
type position struct {
	text   string
	kind   positionKind
	offset int64
	time   time.Time
}

type positionKind int

const (
	atStart positionKind = iota
	atEnd
	atOffset
	atTime
)

func (p *position) String() string { return p.text }
func (p *position) Type() string   { return "POSITION" }

func (p *position) Set(text string) (err error) {
	*p, err = parsePosition(text, time.Now())
	return err
}

// parsePosition reads a time without a zone in the zone of now.
func parsePosition(text string, now time.Time) (position, error) {
	word := strings.ToLower(strings.TrimSpace(text))
	switch word {
	case "start", "earliest", "beginning", "oldest":
		return position{text: text, kind: atStart}, nil
	case "end", "latest":
		return position{text: text, kind: atEnd}, nil
	}
	if offset, err := strconv.ParseInt(word, 10, 64); err == nil && offset >= 0 {
		return position{text: text, kind: atOffset, offset: offset}, nil
	}
	if age, err := time.ParseDuration(strings.TrimPrefix(word, "-")); err == nil && age >= 0 {
		return position{text: text, kind: atTime, time: now.Add(-age)}, nil
	}
	stamp := strings.Replace(strings.ToUpper(word), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, stamp, now.Location()); err == nil {
			return position{text: text, kind: atTime, time: t}, nil
		}
	}
	return position{}, errors.New("expected " + positionForms)
}

// span is what a partition holds, and where a position lies in it.
type span struct {
	partition      int32
	start, at, end int64
}

// locate finds a position in the given partitions of a topic, or in all of them.
// An offset may lie outside its span.
func (a admin) locate(ctx context.Context, topic string, partitions []int32, p position) ([]span, error) {
	detail, err := a.userTopic(ctx, topic)
	if err != nil {
		return nil, err
	}
	if len(partitions) == 0 {
		partitions = detail.Partitions.Numbers()
	}
	// Only the partitions asked for need a leader, so the errors that count are those in the lists.
	starts, startErr := a.ListStartOffsets(ctx, topic)
	byTime, timeErr := starts, error(nil)
	if p.kind == atTime {
		// Negative times mean something else to a broker.
		byTime, timeErr = a.ListOffsetsAfterMilli(ctx, max(0, p.time.UnixMilli()), topic)
	}
	ends, endErr := a.ListEndOffsets(ctx, topic)

	var spans []span
	for _, n := range slices.Compact(slices.Sorted(slices.Values(partitions))) {
		if err := checkPartition(detail, n); err != nil {
			return nil, err
		}
		s := span{partition: n}
		for into, listed := range map[*int64]kadm.ListedOffsets{&s.start: starts, &s.at: byTime, &s.end: ends} {
			o, ok := listed.Lookup(topic, n)
			if !ok || o.Err != nil {
				return nil, refusal(fmt.Sprintf("no offsets for partition %d of topic %q", n, topic),
					cmp.Or(o.Err, startErr, timeErr, endErr, errors.New("the broker left it out")), "")
			}
			*into = o.Offset
		}
		switch p.kind {
		case atEnd:
			s.at = s.end
		case atOffset:
			s.at = p.offset
		}
		spans = append(spans, s)
	}
	return spans, nil
}

func checkPartition(topic kadm.TopicDetail, n int32) error {
	if _, ok := topic.Partitions[n]; !ok {
		return fmt.Errorf("topic %q has no partition %d: they run from 0 to %d", topic.Topic, n, len(topic.Partitions)-1)
	}
	return nil
}
