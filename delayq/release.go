package delayq

import (
	"context"
	"strconv"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/partition"
)

const (
	// releaseBatchBytes is the most that a batch of several records takes.
	releaseBatchBytes = 512 << 10
	// releaseWindowBytes is how much is appended between two waits for a commit. It keeps a flood
	// of due records from queueing ahead of the target's own producers.
	releaseWindowBytes = 1 << 20
	// releaseGap is the least time between releases, in milliseconds, unless records are overdue. A
	// separate append and sync for each millisecond would make every record later.
	releaseGap = 5
	// closeIdleEvery is how often idle payloads are closed, in milliseconds.
	closeIdleEvery = 2000
	// commitTimeout ends a wait for MinInSync replicas, since that setting may have been lowered
	// meanwhile.
	commitTimeout = 15 * time.Second
)

// release runs on the target's leader. It appends sealed records as they come due, until it fails
// or ctx ends.
func (q *Queue) release(ctx context.Context, target *partition.Partition) error {
	feed, saved, err := target.OpenFeed(ctx, q.group)
	if err != nil {
		return err
	}
	var m merger
	if m.delivery, err = decodeDelivery(saved); err != nil {
		return err
	}
	staged := payloads{from: q.staging}
	defer staged.close()
	var window window
	for closeIdleAt := int64(0); ; {
		m.adopt(q.sealed.Load())
		clock := target.Now()
		now := clock.UnixMilli()
		if now >= closeIdleAt {
			staged.closeIdle()
			closeIdleAt = now + closeIdleEvery
		}
		if until := m.releaseAt(); until > now {
			if len(staged.open) > 0 {
				until = min(until, closeIdleAt)
			}
			if err := sleepUntil(ctx, q.wakeReleaser, clock, until); err != nil {
				return err
			}
			continue
		}
		b, err := m.build(now, min(releaseBatchBytes, q.admission.Load().maxBytes), staged.read)
		if err != nil {
			return err
		}
		w, err := feed.Append(ctx, b, m.mark())
		if err != nil {
			return err
		}
		q.reportRelease(m.built)
		if err := window.add(ctx, w, len(b)); err != nil {
			return err
		}
	}
}

// releaseAt returns when to build the next batch, which may be never.
func (m *merger) releaseAt() int64 {
	due := m.next().due
	if due <= m.builtAt {
		return due
	}
	return max(due, m.builtAt+releaseGap)
}

// build pops at least one ticket, and more while they are due and fit.
func (m *merger) build(now int64, maxBytes int, read func(offset int64) (batch.Record, error)) (batch.Batch, error) {
	var b batch.Builder
	var due, offset [20]byte
	m.built, m.builtAt = m.built[:0], now
	m.late.expire(now)
	for t := m.next(); t.due <= now; t = m.next() {
		r, err := read(t.offset)
		if err != nil {
			return nil, err
		}
		if b.Count() > 0 && b.Bytes()+r.BuiltBytes()+addedBytes > maxBytes {
			break
		}
		b.Add(r,
			batch.Header{Name: delaymsg.DueAt, Value: strconv.AppendInt(due[:0], t.due, 10)},
			batch.Header{Name: delaymsg.StagedOffset, Value: strconv.AppendInt(offset[:0], t.offset, 10)})
		if m.named {
			m.late.note(r, t, now)
		}
		m.built.add(t.due)
		m.pop()
	}
	return b.Finish(now), nil
}

// window is the flow control of releases. It lets one window of writes be built while the previous
// one commits.
type window struct {
	bytes    int
	previous *partition.Write // the last write of the previous window
}

func (w *window) add(ctx context.Context, write *partition.Write, bytes int) (err error) {
	if w.bytes += bytes; w.bytes < releaseWindowBytes {
		return nil
	}
	if w.previous != nil {
		ctx, cancel := context.WithTimeout(ctx, commitTimeout)
		defer cancel()
		_, err = w.previous.Wait(ctx)
	}
	w.bytes, w.previous = 0, write
	return err
}
