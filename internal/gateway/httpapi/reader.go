package httpapi

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/quota"
	"github.com/raftwood/raftwood/internal/kafka/routing"
	"github.com/raftwood/raftwood/internal/kafka/tiermsg"
)

const (
	// fetchBytes is what one fetch asks for. It gets one batch if that is more.
	fetchBytes = 256 << 10
	// recheckEvery is how soon a reader without records hears that it has lost a right.
	recheckEvery = time.Second
	// minSearch is how long even a read that does not wait goes on looking for a match, or for a leader.
	minSearch = 2 * time.Second
	// failurePause is how long a partition is left alone after a fetch has got nowhere.
	failurePause = 100 * time.Millisecond
	// pacePerReader bounds a topic's writes to sockets at 5,000 a second, whatever its rate of
	// records. A write costs about ten times the CPU of one more record in it.
	pacePerReader = 200 * time.Microsecond
)

// A reader goes through a topic's committed records. It takes the newest from the topic's
// feed, and fetches older ones itself, so that it never holds up the feed.
type reader struct {
	*call
	topic  layout
	filter *routing.Filter
	at     cursor
	whole  bool                // it also reads partitions that are added
	ends   []int64             // for each place, the last known
	oldest map[int32]int64     // the log start offsets when it began, below which a feed may still have records
	paused map[int32]time.Time // until when
	first  int                 // the place that is read first, in turn

	withheld bool // a leader has answered without records, because of a quota

	feed        *feed // nil if it does not wait
	truncations int   // the feed's, when it joined
}

// newReader starts at the request's cursor, or else its from, or else byDefault.
func (c *call) newReader(byDefault inspect.PositionKind) (*reader, error) {
	name, err := c.topic(access.Read)
	if err != nil {
		return nil, err
	}
	r := &reader{call: c, paused: map[int32]time.Time{}}
	bindings, err := routing.Parse(strings.Join(c.query["bind"], ","))
	if err != nil {
		return nil, invalid("bind: %v", err)
	}
	r.filter = routing.For(name, bindings)
	from := inspect.Position{Kind: byDefault}
	if c.query.Has("from") {
		if from, err = inspect.ParsePosition(restorePlus(c.query.Get("from")), time.Now().UTC()); err != nil {
			return nil, invalid("from: %v", err)
		}
	}
	partitions, err := c.partitions()
	if err != nil {
		return nil, err
	}
	if err := c.awaitQuota(quota.Fetch); err != nil {
		return nil, err
	}
	ctx, cancel := c.api.bounded()
	defer cancel()
	cl, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer cl.Release()
	// A cursor may know of partitions, or of a topic, that the cache does not.
	if r.topic, err = lookUp(ctx, cl.Client, name, fresh); err != nil {
		return nil, err
	}
	if r.whole = len(partitions) == 0; r.whole {
		for n := range r.topic.leaders {
			partitions = append(partitions, int32(n))
		}
	}
	if len(partitions) > maxPlaces {
		return nil, refuse(http.StatusRequestEntityTooLarge, "one request reads up to %d partitions, not %d; name some with partition", maxPlaces, len(partitions))
	} else if err := r.topic.check(slices.Max(partitions)); err != nil {
		return nil, err
	}
	return r, r.seek(ctx, client.Logs{To: cl}, partitions, from)
}

func (r *reader) seek(ctx context.Context, logs client.Logs, partitions []int32, from inspect.Position) error {
	list := func(timestamp int64) (map[int32]int64, error) {
		offsets, err := logs.Offsets(ctx, timestamp, map[string][]int32{r.topic.name: partitions})
		return offsets[r.topic.name], err
	}
	r.at.topic = topicMark(r.topic.id)
	ends, err := list(client.ListEnd)
	if err != nil {
		return err
	}
	if r.oldest, err = list(client.ListOldest); err != nil {
		return err
	}
	starts := ends
	// EventSource comes back to the same URL, with the last event's id.
	switch text := cmp.Or(r.r.Header.Get("Last-Event-ID"), r.query.Get("cursor")); {
	case text != "":
		var topic string
		if topic, starts, err = parseCursor(text); err == nil && topic != r.at.topic {
			err = refuse(http.StatusGone, "the cursor is of another topic, or of one of this name that has been deleted")
		}
	case from.Kind == inspect.AtStart:
		starts = r.oldest
	case from.Kind == inspect.AtTime:
		starts, err = list(max(0, from.Time.UnixMilli()))
	case from.Kind == inspect.AtOffset:
		starts = map[int32]int64{}
		for _, n := range partitions {
			starts[n] = from.Offset
		}
	}
	if err != nil {
		return err
	}
	var written map[int32]int64
	for _, n := range partitions {
		start := starts[n]
		if start < 0 { // no record is that late
			start = ends[n]
		}
		if start > ends[n] && written == nil { // an open transaction may hold the end back
			logs.Uncommitted = true
			if written, err = list(client.ListEnd); err != nil {
				return err
			}
		}
		if start > max(ends[n], written[n]) {
			return refuse(http.StatusRequestedRangeNotSatisfiable, "offset %d is past the end of partition %d, which is %d", start, n, written[n])
		}
		r.at.places, r.ends = append(r.at.places, place{n, start}), append(r.ends, ends[n])
	}
	// The broker that issued a cursor may have learnt of added partitions sooner than this one.
	for n := range starts {
		if r.whole && n >= maxPlaces {
			return refuse(http.StatusRequestEntityTooLarge, "one request reads up to %d partitions, and the cursor has partition %d", maxPlaces, n)
		}
		r.extend(int(n)+1, starts)
	}
	return nil
}

// extend gives a reader of all partitions at least count places. A new one begins at its start, or at 0.
func (r *reader) extend(count int, starts map[int32]int64) {
	for n := int32(len(r.at.places)); r.whole && int(n) < count; n++ {
		r.at.places, r.ends = append(r.at.places, place{n, starts[n]}), append(r.ends, 0)
	}
}

// join lets the reader wait for new records.
func (r *reader) join() error {
	f, letGo, err := r.api.feeds.hold(r.topic.id, func() *feed { return startFeed(r.caller, r.topic) })
	if err != nil {
		return err
	}
	r.feed, r.truncations = f, f.enter(r.caller)
	r.atEnd(func() { f.leave(r.caller); letGo() })
	return nil
}

// next returns a page, which is empty if nothing came in time. The caller must free it.
func (r *reader) next(maxEntries int, wait time.Duration) (*page, error) {
	ctx, began := r.r.Context(), time.Now()
	p := &page{maxEntries: maxEntries, maxBytes: smallPage}
	for woken := false; ; {
		var news <-chan struct{}
		if r.feed != nil {
			news = r.feed.changed.Next()
		}
		moved, err := r.fill(p)
		if err = cmp.Or(r.may(access.Read, access.Topic, r.topic.name), err, ctx.Err()); err != nil {
			r.free(p)
			return nil, err
		}
		left := wait - time.Since(began)
		if p.more {
			left = max(wait, minSearch) - time.Since(began)
		}
		switch {
		case !p.empty() || left <= 0:
			return p, nil
		case p.more && moved:
		case p.more:
			notify.Sleep(ctx, min(left, failurePause), news)
		case woken: // by records that are not for it, and more may follow
			woken = false
			r.free(p)
			r.gather(left)
		default:
			r.free(p)
			notify.Sleep(ctx, min(left, recheckEvery), news)
			woken = r.feed != nil && r.feed.changed.Next() != news
		}
	}
}

// gather pauses a reader that is up to date, for longer the more readers its feed has.
func (r *reader) gather(most time.Duration) {
	if pace := time.Duration(r.feed.audience()) * pacePerReader; pace >= time.Millisecond {
		notify.Sleep(r.r.Context(), min(pace, most), nil)
	}
}

// free gives back a page's share of the broker's buffers.
func (r *reader) free(p *page) {
	if p.large {
		r.api.pages.Release(largePage)
		p.large, p.maxBytes = false, smallPage
	}
}

// fill reports whether the reader has moved, which under a filter it may without a record.
func (r *reader) fill(p *page) (moved bool, err error) {
	var behind []int
	if p.more = false; r.feed != nil {
		if behind, err = r.feed.serve(r, p); err != nil {
			return false, err
		}
	} else {
		for i := range r.turns() {
			if r.at.places[i].next < r.ends[i] {
				behind = append(behind, i)
			}
		}
	}
	r.first++
	for _, i := range behind {
		at := &r.at.places[i]
		if before := at.next; !p.full() && time.Now().After(r.paused[at.partition]) {
			// The other partitions go on while one has no leader.
			if err := r.catchUp(at, p); errors.Is(err, errNoRecords) {
				r.ends[i] = at.next
			} else if err != nil && !passing(err) {
				return false, err
			} else if at.next == before {
				r.paused[at.partition] = time.Now().Add(failurePause)
			}
			moved = moved || at.next > before
		}
		p.more = p.more || at.next < r.ends[i]
	}
	return moved, nil
}

// turns yields the index of each place. A different one comes first each time, so that none starves.
func (r *reader) turns() func(func(int) bool) {
	return func(yield func(int) bool) {
		for i := 0; i < len(r.at.places) && yield((r.first+i)%len(r.at.places)); i++ {
		}
	}
}

// errNoRecords says that the offsets up to a partition's end hold nothing, as after a compaction or a recovery.
var errNoRecords = errors.New("the rest of the partition is empty")

// catchUp adds what one fetch of the reader's own brings.
func (r *reader) catchUp(at *place, p *page) error {
	if err := r.account.fetches.Acquire(r.r.Context(), 1); err != nil {
		return err
	}
	defer r.account.fetches.Release(1)
	ctx, cancel := r.api.bounded()
	defer cancel()
	cl, err := r.connect(ctx)
	if err != nil {
		return err
	}
	defer cl.Release()
	leader, got, err := r.fetch(ctx, cl.Client, *at)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		return r.skipGap(ctx, cl.Client, at, p)
	} else if err != nil || tiermsg.Loading(got) { // the partition is asked again after a pause
		return err
	}
	if len(got.RecordBatches) == 0 {
		return errNoRecords
	}
	if leader == r.api.cfg.ID {
		p.paid += len(got.RecordBatches)
	}
	if !p.large && len(got.RecordBatches) > smallPage/4 && r.api.pages.TryAcquire(largePage) {
		p.large, p.maxBytes = true, largePage
		if rate := r.api.cfg.Quotas.Rate(r.payer(), quota.Fetch); rate > 0 {
			p.maxBytes = int(min(max(rate, smallPage), largePage))
		}
	}
	at.next, err = client.EachCommitted(got, at.next, math.MaxInt64, func(record batch.Record) bool {
		if r.filter.MatchRecord(record) {
			p.add(newEntry(r.topic.name, at.partition, record))
		}
		return !p.full()
	})
	return err
}

func (r *reader) fetch(ctx context.Context, cl *kgo.Client, at place) (leader int32, _ *kmsg.FetchResponseTopicPartition, err error) {
	l, err := describe(ctx, cl, r.topic.name, cached)
	if err != nil {
		return -1, nil, err
	} else if l.id != r.topic.id || l.check(at.partition) != nil || l.leaders[at.partition] < 0 {
		return -1, nil, kerr.LeaderNotAvailable
	}
	leader = l.leaders[at.partition]
	got, throttled, err := fetch(ctx, cl.Broker(int(leader)), r.topic, []place{at}, 0)
	if err != nil {
		return -1, nil, err
	} else if throttled && got[0].ErrorCode == 0 && len(got[0].RecordBatches) == 0 {
		r.withheld = true
		return -1, nil, kerr.ThrottlingQuotaExceeded
	}
	return leader, &got[0], kerr.ErrorForCode(got[0].ErrorCode)
}

func (r *reader) skipGap(ctx context.Context, cl *kgo.Client, at *place, p *page) error {
	starts, err := client.Logs{To: cl}.Offsets(ctx, client.ListOldest, map[string][]int32{r.topic.name: {at.partition}})
	if start := starts[r.topic.name][at.partition]; start > at.next {
		p.gaps, at.next = append(p.gaps, gap{at.partition, at.next, start}), start
	}
	return err
}

// fetch asks a leader for committed records. It returns an answer for each place, in order.
func fetch(ctx context.Context, leader *kgo.Broker, topic layout, places []place, wait time.Duration) (_ []kmsg.FetchResponseTopicPartition, throttled bool, err error) {
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel, req.MinBytes, req.MaxBytes, req.MaxWaitMillis = 1, 1, fetchBytes, int32(wait.Milliseconds())
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic.name, TopicID: topic.id}}
	for _, at := range places {
		want := kmsg.NewFetchRequestTopicPartition()
		want.Partition, want.FetchOffset, want.PartitionMaxBytes = at.partition, at.next, fetchBytes
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, want)
	}
	resp, err := req.RequestWith(ctx, leader)
	if err != nil {
		return nil, false, err
	}
	same := func(got kmsg.FetchResponseTopicPartition, at place) bool { return got.Partition == at.partition }
	if len(resp.Topics) != 1 || !slices.EqualFunc(resp.Topics[0].Partitions, places, same) {
		return nil, false, cmp.Or(kerr.ErrorForCode(resp.ErrorCode), errors.New("the broker's answer leaves out a partition"))
	}
	return resp.Topics[0].Partitions, resp.ThrottleMillis > 0, nil
}
