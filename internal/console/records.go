package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/batch"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/inspect"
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

	MayBeMissing bool // as a dead-letter topic is until its first letter
}

type recordsPage struct {
	Records []record `json:"records"`
	Next    cursor   `json:"next,omitempty"`
	Ends    cursor   `json:"ends"`
	Left    int64    `json:"left"`    // offsets after this page
	Partial bool     `json:"partial"` // the page ran out of pageBytes
}

// recordTopic describes a topic that can hold records, and has the partition.
func (c call) recordTopic(ctx context.Context, name string, partition *int32) (detail kadm.TopicDetail, err error) {
	if err := c.checkTopic(ctx, name); err != nil {
		return detail, err
	}
	if detail, err = inspect.Topic(ctx, c.admin, name); err != nil {
		return detail, err
	}
	if !inspect.HoldsRecords(detail) {
		return detail, invalid("topic %q is the cluster's own: clients cannot read or write it", name)
	}
	if partition != nil {
		if err := inspect.CheckPartition(detail, *partition); err != nil {
			return detail, invalid("%v", err)
		}
	}
	return detail, nil
}

// overtaken reports whether an election or retention came between locating
// records and reading them.
func overtaken(err error) bool {
	return errors.Is(err, kerr.OffsetOutOfRange) || client.Transient(err) && !errors.Is(err, kerr.UnknownTopicOrPartition)
}

func (c *Console) listRecords(ctx context.Context, as call) (any, error) {
	var q recordsQuery
	if err := decode(as.request, &q); err != nil {
		return nil, err
	}
	from, err := inspect.ParsePosition(q.From, time.Now())
	if err != nil {
		return nil, invalid("where to start: %v", err)
	}
	from.Committed = true
	var partitions []int32
	if q.Partition != nil {
		partitions = []int32{*q.Partition}
	}
	var page recordsPage
	err = client.Retry(ctx, overtaken, func() error {
		detail, err := as.recordTopic(ctx, q.Topic, q.Partition)
		if err != nil {
			return err
		}
		spans, err := inspect.Locate(ctx, as.admin, q.Topic, partitions, from)
		if err == nil {
			page, err = q.read(ctx, c.newSource(as, detail), spans, from.Kind == inspect.AtEnd)
		}
		return err
	})
	if q.MayBeMissing && statusOf(err) == http.StatusNotFound {
		return recordsPage{Records: []record{}, Ends: cursor{}}, nil
	}
	return page, err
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
	records, left, err := from.page(ctx, stretches, newestFirst)
	page.Records, page.Partial = records, from.spent()
	for _, t := range left {
		if page.Left += t.below - t.from; newestFirst {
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

func (c *Console) showRecord(ctx context.Context, as call) (any, error) {
	partition, offset, ok := inspect.ParseDelayID(as.param("id"))
	if !ok {
		return nil, invalid("%.60q is not PARTITION:OFFSET", as.param("id"))
	}
	var found *record
	err := client.Retry(ctx, overtaken, func() error {
		detail, err := as.recordTopic(ctx, as.param("topic"), &partition)
		if err != nil {
			return err
		}
		_, err = c.newSource(as, detail).fetch(ctx, partition, offset, offset+1, func(r batch.Record) bool {
			found = new(inFull.of(partition, r))
			return false
		})
		if found == nil && (err == nil || errors.Is(err, kerr.OffsetOutOfRange)) {
			return refuse(http.StatusNotFound, "partition %d of topic %q has no committed record at offset %d", partition, detail.Topic, offset)
		}
		return err
	})
	return found, err
}
