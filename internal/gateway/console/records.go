package console

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/batch"
)

// electionTimeout is how long a page waits for leaders before it goes on without.
const electionTimeout = 1500 * time.Millisecond

// recordTopic describes a topic that can hold records, and has the partition.
func (c call) recordTopic(ctx context.Context, name string, partition *int32) (detail kadm.TopicDetail, err error) {
	if err := c.checkTopic(ctx, name); err != nil {
		return detail, err
	}
	if detail, err = inspect.Topic(ctx, c.kadm, name); err != nil {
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

// logChanged reports whether an election or retention came between locating
// records and reading them.
func logChanged(err error) bool {
	lasting := errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.ThrottlingQuotaExceeded)
	return errors.Is(err, kerr.OffsetOutOfRange) || client.Transient(err) && !lasting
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
	var page recordsPage
	began := time.Now()
	err = client.Retry(ctx, logChanged, func() error {
		detail, err := as.recordTopic(ctx, q.Topic, q.Partition)
		if err != nil {
			return err
		}
		led, leaderless := q.partitions(detail)
		if len(leaderless) > 0 && q.Since == nil && time.Since(began) < electionTimeout {
			return kerr.LeaderNotAvailable
		}
		var spans []inspect.Span
		if len(led) > 0 {
			if spans, err = inspect.Locate(ctx, as.kadm, q.Topic, led, from); err != nil {
				return err
			}
		}
		if page, err = q.read(ctx, c.newSource(as, detail), spans, from.Kind == inspect.AtEnd); err == nil {
			page.leaveOut(leaderless, q)
		}
		return err
	})
	if q.MayBeMissing && statusOf(err) == http.StatusNotFound {
		page, err = recordsPage{Records: []record{}, Ends: cursor{}}, nil
	}
	page.From = plainPosition(from)
	return page, err
}

// plainPosition spares the page from reading all the forms that a position can have.
func plainPosition(p inspect.Position) string {
	switch p.Kind {
	case inspect.AtEnd:
		return "end"
	case inspect.AtOffset:
		return strconv.FormatInt(p.Offset, 10)
	case inspect.AtTime:
		return p.Time.UTC().Format(time.RFC3339)
	}
	return "start"
}

func (c *Console) showRecord(ctx context.Context, as call) (any, error) {
	var found record
	err := c.readRecord(ctx, as, func(partition int32, r batch.Record) { found = inFull.of(partition, r) })
	return found, err
}

// readRecord lends use the record that the URL names.
func (c *Console) readRecord(ctx context.Context, as call, use func(partition int32, r batch.Record)) error {
	partition, offset, ok := inspect.ParseDelayID(as.param("id"))
	if !ok {
		return invalid("%.60q is not PARTITION:OFFSET", as.param("id"))
	}
	found := false
	return client.Retry(ctx, logChanged, func() error {
		detail, err := as.recordTopic(ctx, as.param("topic"), &partition)
		if err != nil {
			return err
		}
		_, err = c.newSource(as, detail).fetch(ctx, partition, offset, offset+1, func(r batch.Record) bool {
			use(partition, r)
			found = true
			return false
		})
		if !found && (err == nil || errors.Is(err, kerr.OffsetOutOfRange)) {
			return refuse(http.StatusNotFound, "partition %d of topic %q has no committed record at offset %d", partition, detail.Topic, offset)
		}
		return err
	})
}
