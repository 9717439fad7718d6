package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

// A cursor has an offset for each partition. The page hands it back as it came,
// where a large offset is a string, which json.Number also reads.
type cursor map[int32]json.Number

func (c cursor) set(partition int32, offset int64) {
	c[partition] = json.Number(strconv.FormatInt(offset, 10))
}

func (c cursor) get(partition int32) (offset int64, ok bool) {
	offset, err := c[partition].Int64()
	return offset, err == nil
}

type recordsQuery struct {
	Topic     string
	Partition *int32 // nil for all
	From      string // an inspect.Position; from the end, the newest come first
	Next      cursor // that of the page before, to go on from there
	Since     cursor // the Ends of an earlier page, to get only what is newer
	Until     cursor // the Ends of an earlier page, to get nothing newer
	Search    *terms // to get only the matches of one step of a search

	MayBeMissing bool // as a dead-letter topic is until its first letter
}

type recordsPage struct {
	From    string   `json:"from"` // the query's, as start, end, an offset or a time in UTC
	Records []record `json:"records"`
	Next    cursor   `json:"next,omitempty"`
	Ends    cursor   `json:"ends"`
	Left    int64    `json:"left"`    // offsets after this page
	Partial bool     `json:"partial"` // the page ran out of pageBytes

	Leaderless int   `json:"leaderless"`         // partitions that are left out
	Searched   int64 `json:"searched,omitempty"` // offsets that this step of a search has covered
}

// partitions sorts those that q asks for by whether they have a leader.
func (q recordsQuery) partitions(topic kadm.TopicDetail) (led, leaderless []int32) {
	for n, p := range topic.Partitions {
		switch {
		case q.Partition != nil && *q.Partition != n:
		case p.Leader < 0:
			leaderless = append(leaderless, n)
		default:
			led = append(led, n)
		}
	}
	return led, leaderless
}

// leaveOut keeps the places of partitions that cannot be read now.
func (p *recordsPage) leaveOut(leaderless []int32, q recordsQuery) {
	p.Leaderless = len(leaderless)
	for _, n := range leaderless {
		if at, ok := q.Next.get(n); ok {
			p.Next.set(n, at)
		}
		if at, ok := q.Since.get(n); ok {
			p.Ends.set(n, at)
		}
	}
}

func (q recordsQuery) read(ctx context.Context, from *source, spans []inspect.Span, newestFirst bool) (recordsPage, error) {
	page := recordsPage{Next: cursor{}, Ends: cursor{}}
	var stretches []stretch
	for _, span := range spans {
		page.Ends.set(span.Partition, span.End)
		if t := q.stretch(span, newestFirst); t.from < t.below {
			stretches = append(stretches, t)
		}
	}
	if len(stretches) == 0 && q.Since == nil && len(spans) > 0 {
		// So that a user who may not read is told so, and not that there is nothing.
		if _, err := from.request(ctx, spans[0].Partition, spans[0].End); errors.Is(err, kerr.TopicAuthorizationFailed) {
			return page, inspect.Refusal(fmt.Sprintf("cannot read topic %q", q.Topic), err, "")
		}
	}
	var left []stretch
	var err error
	if q.Search == nil {
		page.Records, left, err = from.page(ctx, stretches, newestFirst)
	} else {
		page.Records, left, err = from.search(ctx, stretches, *q.Search, newestFirst)
		page.Searched = offsetsIn(stretches) - offsetsIn(left)
	}
	page.Left, page.Partial = offsetsIn(left), from.spent()
	for _, t := range left {
		if newestFirst {
			page.Next.set(t.partition, t.below)
		} else {
			page.Next.set(t.partition, t.from)
		}
	}
	return page, err
}

func (q recordsQuery) stretch(span inspect.Span, newestFirst bool) stretch {
	t := stretch{span.Partition, span.Start, span.End}
	// An end that has gone back is that of a topic made anew.
	if since, ok := q.Since.get(t.partition); ok && since <= span.End {
		t.from = max(t.from, since)
	}
	if until, ok := q.Until.get(t.partition); ok {
		t.below = min(t.below, until)
	}
	at, unfinished := q.Next.get(t.partition)
	switch {
	case q.Next == nil:
		at = span.At
	case !unfinished:
		return stretch{}
	}
	if newestFirst {
		t.below = min(t.below, at)
	} else {
		t.from = max(t.from, at)
	}
	return t
}
