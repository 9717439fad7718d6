package queue

import (
	"context"
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/partition"
)

const (
	// parcelBytes is the size past which a parcel takes no further letter.
	parcelBytes = 256 << 10
	// maxLetterBytes is the largest record that fits into a call between brokers.
	maxLetterBytes = 10 << 20
	postRetry      = 500 * time.Millisecond
)

// A parcel is consecutive dead letters of one queue. Their partition stores the
// number of the last together with them, and so knows a letter that comes again.
type parcel struct {
	To Partition `json:"to"`
	sender
	First   int64       `json:"first"`
	Records batch.Batch `json:"records"`

	Inherited store.Inherited `json:"inherited,omitzero"`
}

// postmark is a sender's cursor in a dead-letter partition.
type postmark struct {
	sender
	Last int64 `json:"last"`
}

// deadLetterAddress keeps one partition's letters together. A record that dies
// in the dead-letter topic is not sent there again. It needs mu.
func (q *queue) deadLetterAddress() window.Address {
	name := q.settings.DeadLetters
	if name == q.at.topic {
		return window.Address{}
	}
	partitions := int32(controller.DefaultPartitions)
	if t, ok := q.image.Topic(name); ok {
		partitions = int32(len(t.Partitions))
	}
	return window.Address{Topic: name, Partition: q.at.Index % partitions}
}

// post delivers dead letters until the queue ends.
func (q *queue) post() {
	for q.ctx.Err() == nil {
		q.mu.Lock()
		letters, first := q.window.Letters()
		q.mu.Unlock()
		if len(letters) == 0 {
			select {
			case <-q.wakePostman:
			case <-q.ctx.Done():
			}
			continue
		}
		last, err := q.send(letters, first)
		if err != nil {
			if notify.Sleep(q.ctx, postRetry, nil) {
				q.m.complain("cannot write dead letters; trying again", "group", q.group, "topic", letters[0].To.Topic, "error", err)
			}
			continue
		}
		q.mu.Lock()
		q.window.Posted(last)
		q.settle()
		q.mu.Unlock()
	}
}

// send posts some of the letters, and returns the number of the last to have arrived.
func (q *queue) send(letters []window.Letter, first int64) (last int64, err error) {
	to := letters[0].To
	target, err := q.m.ensureTopic(q.ctx, to.Topic)
	if err != nil {
		return 0, err
	}
	var (
		b     batch.Builder
		read  partition.Records
		cache excerpts
	)
	for _, l := range letters {
		if err != nil || l.To != to || b.Bytes() >= parcelBytes {
			break
		}
		err = q.enclose(&b, l, &read, &cache)
	}
	if read.Release(); err != nil {
		return 0, err
	}
	index := to.Partition % int32(len(target.Partitions)) // it may have been made again, smaller
	return postRPC.CallLeader(q.ctx, q.m.Host, target.Partitions[index].Group, parcel{
		To: Partition{target.ID, index}, sender: sender{[]byte(q.group), q.at.Raft, q.born}, First: first, Records: b.Finish(q.m.Host.Now().UnixMilli()),
		Inherited: q.inherited,
	})
}

// enclose adds a letter's record, with headers that say where it is from.
func (q *queue) enclose(b *batch.Builder, l window.Letter, read *partition.Records, cache *excerpts) error {
	source, err := q.batchAt(l.Offset, read)
	if err != nil && !errors.Is(err, kerr.OffsetOutOfRange) {
		return err
	}
	r, found := batch.Record{}, false
	if source != nil && !source.IsControl() {
		index, err := cache.of(source)
		if err != nil {
			return err
		}
		if r, found, err = index.Record(l.Offset, new([]byte)); err != nil {
			return err
		}
	}
	text := func(name, value string) batch.Header { return batch.Header{Name: name, Value: []byte(value)} }
	number := func(name string, n int64) batch.Header { return text(name, strconv.FormatInt(n, 10)) }
	cause := "attempts"
	if l.Rejected {
		cause = "rejected"
	}
	headers := []batch.Header{
		text(queuemsg.DeadQueue, q.group), text(queuemsg.DeadTopic, q.at.topic),
		number(queuemsg.DeadPartition, int64(q.at.Index)), number(queuemsg.DeadOffset, l.Offset),
		number(queuemsg.DeadAttempts, int64(l.Attempts)), text(queuemsg.DeadCause, cause),
	}
	switch {
	case !found:
		b.Add(batch.Record{}, append(headers, text(queuemsg.DeadOmitted, "deleted"))...)
	case r.BuiltBytes() > maxLetterBytes:
		b.Add(batch.Record{}, append(headers, text(queuemsg.DeadOmitted, "too large"))...)
	default:
		b.Add(r, append(headers, number(queuemsg.DeadTime, r.Time))...)
	}
	return nil
}

// servePost appends a parcel unless it has some of the letters already, and
// returns the number of the last that it has.
func (m *Manager) servePost(ctx context.Context, p parcel) (int64, error) {
	records, err := batch.Parse(p.Records)
	if err != nil {
		return 0, err
	}
	_, target, _, err := m.led(p.To)
	if err != nil {
		return 0, err
	}
	feed, cursor, err := target.OpenFeed(ctx, p.source())
	if err != nil {
		return 0, err
	}
	var mark postmark
	if cursor != nil {
		if err := store.Decode(cursor, &mark); err != nil {
			return 0, err
		}
	} else if gone, err := m.gone(ctx, p.sender); err != nil {
		return 0, err
	} else if gone { // its cursor may have been dropped, so these may be repeats
		return math.MaxInt64, feed.Forget(ctx)
	}
	switch {
	case mark.Born > p.Born: // the sender's state has been deleted
		return math.MaxInt64, nil
	case mark.Born == p.Born && mark.Last >= p.First:
		return mark.Last, feed.Confirm(ctx) // the cursor proves only a majority
	case mark.Born == p.Inherited.Born && min(mark.Last, p.Inherited.Through) >= p.First:
		return min(mark.Last, p.Inherited.Through), feed.Confirm(ctx) // later numbers were those of lost letters
	}
	mark = postmark{p.sender, p.First + int64(records.Count()) - 1}
	write, err := feed.Append(ctx, records, store.Encode(mark))
	if err == nil {
		_, err = write.Wait(ctx)
	}
	if err == nil && cursor == nil {
		m.dropCursors(ctx, target)
	}
	return mark.Last, err
}
