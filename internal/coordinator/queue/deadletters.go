package queue

import (
	"context"
	"encoding/base64"
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/partition"
)

const (
	// deadLetterBatchBytes is the size at which a batch takes no more dead letters.
	deadLetterBatchBytes = 256 << 10
	// maxLetterBytes is the largest record that fits into a call between brokers.
	maxLetterBytes    = 10 << 20
	publishRetryPause = 500 * time.Millisecond
)

// deadLetterBatch holds consecutive dead letters of one queue, numbered from First. The target
// partition stores the last number atomically with the records, in a dedupCursor, and so
// recognizes a batch that is sent again.
type deadLetterBatch struct {
	To Partition `json:"to"`
	sender
	First   int64       `json:"first"`
	Records batch.Batch `json:"records"`

	Inherited store.Inherited `json:"inherited,omitzero"`
}

// dedupCursor is the number of the last dead letter that a partition has from a sender.
type dedupCursor struct {
	sender
	Last int64 `json:"last"`
}

// deadLetterAddress sends all dead letters of this partition to one partition of the dead-letter
// topic. A record that fails in that topic itself is not sent there again. The caller holds mu.
func (q *queue) deadLetterAddress() window.Address {
	name := q.settings.DeadLetters
	if name == q.at.topic {
		return window.Address{}
	}
	partitions := int32(q.image.Settings().Partitions)
	if t, ok := q.image.Topic(name); ok {
		partitions = int32(len(t.Partitions))
	}
	return window.Address{Topic: name, Partition: q.at.Index % partitions}
}

// publishDeadLetters writes dead letters to their topic until the queue ends.
func (q *queue) publishDeadLetters() {
	for q.ctx.Err() == nil {
		q.mu.Lock()
		letters, first := q.window.Letters()
		q.mu.Unlock()
		if len(letters) == 0 {
			select {
			case <-q.wakePublisher:
			case <-q.ctx.Done():
			}
			continue
		}
		last, err := q.publishBatch(letters, first)
		if err != nil {
			if notify.Sleep(q.ctx, publishRetryPause, nil) {
				q.m.warn("cannot write dead letters; trying again", "group", q.group, "topic", letters[0].To.Topic, "error", err)
			}
			continue
		}
		q.mu.Lock()
		q.window.Published(last)
		q.scheduleWork()
		q.mu.Unlock()
	}
}

// publishBatch sends the first of the letters in one batch, and returns the number of the last
// that the target has.
func (q *queue) publishBatch(letters []window.DeadLetter, first int64) (last int64, err error) {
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
		if err != nil || l.To != to || b.Bytes() >= deadLetterBatchBytes {
			break
		}
		err = q.addDeadLetter(&b, l, &read, &cache)
	}
	if read.Release(); err != nil {
		return 0, err
	}
	index := to.Partition % int32(len(target.Partitions)) // the topic may have been recreated with fewer partitions
	return publishRPC.CallLeader(q.ctx, q.m.Host, target.Partitions[index].Group, deadLetterBatch{
		To: Partition{target.ID, index}, sender: sender{[]byte(q.group), q.at.Raft, q.creationIndex}, First: first, Records: b.Finish(q.m.Host.Now().UnixMilli()),
		Inherited: q.inherited,
	})
}

// addDeadLetter adds the failed record to b, with headers that say where it is from.
func (q *queue) addDeadLetter(b *batch.Builder, l window.DeadLetter, read *partition.Records, cache *excerpts) error {
	var source batch.Batch
	err := awaitLoads(q.ctx, read, func() (err error) {
		source, err = q.batchAt(l.Offset, read)
		return err
	})
	if err != nil && !errors.Is(err, kerr.OffsetOutOfRange) {
		return err
	}
	r, found := batch.Record{}, false
	if source != nil && (!source.IsControl() || q.isRedriven(source)) {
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
	cause := l.Cause
	headers := []batch.Header{
		text(queuemsg.DeadQueue, q.group), text(queuemsg.DeadTopic, q.at.topic),
		number(queuemsg.DeadPartition, int64(q.at.Index)), number(queuemsg.DeadOffset, l.Offset),
		number(queuemsg.DeadAttempts, int64(l.Attempts)), text(queuemsg.DeadCause, cause.Name()),
		text(queuemsg.DeadTopicID, base64.RawURLEncoding.EncodeToString(q.at.Topic[:])),
	}
	if len(l.Error) > 0 {
		headers = append(headers, batch.Header{Name: queuemsg.DeadError, Value: l.Error})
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

// servePublish appends a batch unless the partition already has some of its dead letters. It
// returns the number of the last one that the partition has.
func (m *Manager) servePublish(ctx context.Context, p deadLetterBatch) (int64, error) {
	records, err := batch.Parse(p.Records)
	if err != nil {
		return 0, err
	}
	_, target, _, err := m.localLeader(p.To)
	if err != nil {
		return 0, err
	}
	feed, cursor, err := target.OpenFeed(ctx, p.source())
	if err != nil {
		return 0, err
	}
	var known dedupCursor
	if cursor != nil {
		if err := store.Decode(cursor, &known); err != nil {
			return 0, err
		}
	} else if gone, err := m.gone(ctx, p.sender); err != nil {
		return 0, err
	} else if gone { // its cursor may have been dropped, so these may be repeats
		return math.MaxInt64, feed.Forget(ctx)
	}
	switch {
	case known.CreationIndex > p.CreationIndex: // the sender's state has been deleted
		return math.MaxInt64, nil
	case known.CreationIndex == p.CreationIndex && known.Last >= p.First:
		return known.Last, feed.Confirm(ctx) // the cursor proves a majority, but not min.insync.replicas
	case known.CreationIndex == p.Inherited.CreationIndex && min(known.Last, p.Inherited.Through) >= p.First:
		return min(known.Last, p.Inherited.Through), feed.Confirm(ctx) // higher numbers belong to letters that a recovery lost
	}
	known = dedupCursor{p.sender, p.First + int64(records.Count()) - 1}
	write, err := feed.Append(ctx, records, store.Encode(known))
	if err == nil {
		_, err = write.Wait(ctx)
	}
	if err == nil && cursor == nil {
		m.dropCursors(ctx, target)
	}
	return known.Last, err
}
