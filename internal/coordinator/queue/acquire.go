package queue

import (
	"bytes"
	"context"
	"errors"
	"hash/maphash"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/partition"
)

const (
	// One fetch reads ahead at most admitReads times, so that a long stretch with
	// nothing to deliver does not keep the queue locked.
	readBytes  = 256 << 10
	admitReads = 16
	// admitStep is the most that one batch adds to the window at a time.
	admitStep = 10_000
	// A batch below excerptFrom bytes is sent whole, however little is wanted.
	excerptFrom = 1 << 10
	// maxKeptIndex is the most memory that a queue keeps for its excerpts.
	maxKeptIndex = 16 << 20
)

// budget is what is left of one fetch's limits.
type budget struct {
	records, bytes int
	exact          bool // if false, the last batch is taken whole even if that exceeds records
	spent          bool // set after the first batch, which goes out whatever its size
}

// acquire locks records for a session, and adds them to into. current is the result of
// checkOwnership for this queue. holds says whether the session now has any lock here.
func (q *queue) acquire(s *Session, current bool, b *budget, into *Result) (holds bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.ctx.Err() != nil {
		return false, context.Cause(q.ctx)
	}
	if q.window == nil || !current || q.sessions[s] > q.checked {
		return false, nil
	}
	q.advance()
	defer q.scheduleWork()
	if q.halted != nil {
		return false, q.halted
	}
	var read partition.Records
	defer read.Release()
	offsets, err := q.replica.Offsets(q.epoch)
	if err != nil {
		return false, err
	}
	q.window.Trim(offsets.Start)
	if q.settings.ReadCommitted {
		offsets.HighWatermark = offsets.LastStable
	}
	if err = q.admit(s, min(b.records, q.window.FreeLocks()), offsets.HighWatermark, &read); err == nil {
		err = q.handOut(s.owner, b, &read, into)
	}
	if errors.Is(err, kerr.OffsetOutOfRange) { // retention has just moved the start
		notify.Poke(s.wake)
		err = nil
	}
	if len(into.Acquired) > 0 || errors.Is(err, errHidden) {
		err = nil // if the error persists, the next fetch reports it
	}
	return q.window.Holds(s.owner), err
}

// readFrom copies the batches out of the log's mapping and verifies them. Unseen damage could
// otherwise mark records as done, or get a valid checksum in an excerpt.
func (q *queue) readFrom(offset int64, committed bool, into *partition.Records) error {
	return q.replica.Read(partition.ReadRequest{
		Epoch: q.epoch, Offset: offset, MaxBytes: readBytes, AtLeastOne: true, Committed: committed, Copy: true,
	}, into)
}

// admit reads the log until the window has want records ready. end is the high watermark, or the
// last stable offset for a read-committed group.
func (q *queue) admit(s *Session, want int, end int64, read *partition.Records) error {
	w := q.window
	needsMore := func() bool { return w.Ready() < want && w.HasRoom() && w.Next() < end }
	for reads := 0; needsMore(); reads++ {
		if reads == admitReads {
			notify.Poke(s.wake)
			break
		}
		if err := q.readFrom(w.Next(), q.settings.ReadCommitted, read); err != nil || len(read.Batches) == 0 {
			return err
		}
		for i, data := range read.Batches {
			b := batch.Batch(data)
			if b.IsControl() || b.Count() == 0 || aborted(read, i) {
				w.SkipTo(b.LastOffset() + 1)
			} else if err := q.admitBatch(b); err != nil {
				return err
			}
			if !needsMore() || w.Next() <= b.LastOffset() {
				break
			}
		}
	}
	return nil
}

// aborted reports whether batch i of a read is part of an aborted transaction. It is if its
// producer has an aborted transaction that began at or before it, with no marker in between.
func aborted(read *partition.Records, i int) bool {
	b := batch.Batch(read.Batches[i])
	if !b.IsTransactional() {
		return false
	}
	began := int64(-1)
	for _, a := range read.Aborted {
		if a.ProducerID == b.Producer().ID && a.FirstOffset <= b.BaseOffset() {
			began = a.FirstOffset
		}
	}
	return began >= 0 && !slices.ContainsFunc(read.Batches[:i], func(data []byte) bool {
		marker := batch.Batch(data)
		return marker.IsControl() && marker.Producer().ID == b.Producer().ID && marker.BaseOffset() >= began
	})
}

var keySeed = maphash.MakeSeed()

// whole reports whether every offset of a batch has its record.
func whole(b batch.Batch) bool { return int64(b.Count()) == b.LastOffset()-b.BaseOffset()+1 }

// admitBatch adds a batch to the window. It decodes the records only if their keys are needed, or
// if compaction has removed some.
func (q *queue) admitBatch(b batch.Batch) error {
	w, ordered := q.window, q.settings.OrderByKey
	from, end := max(w.Next(), b.BaseOffset()), b.LastOffset()+1
	if !ordered && whole(b) {
		for offset := from; offset < min(from+admitStep, end); offset++ {
			w.Admit(window.Entry{Offset: offset})
		}
		return nil
	}
	admitted := 0
	err := b.Each(func(r batch.Record) bool {
		if r.Offset < from {
			return true
		}
		if admitted++; admitted > admitStep {
			end = r.Offset
			return false
		}
		var key uint64
		if ordered && r.Key != nil {
			key = maphash.Bytes(keySeed, r.Key) | 1 // keys that collide only wait for each other
		}
		w.Admit(window.Entry{Offset: r.Offset, Key: key})
		return true
	})
	if err == nil {
		w.SkipTo(end)
	}
	return err
}

// dropCompacted finishes the ready records, from an offset through the end of the
// next batch, that compaction has removed since they were admitted.
func (q *queue) dropCompacted(from int64, next batch.Batch) error {
	if whole(next) {
		q.window.Compacted(window.Span{First: from, Last: next.BaseOffset() - 1})
		return nil
	}
	err := next.Each(func(r batch.Record) bool {
		q.window.Compacted(window.Span{First: from, Last: r.Offset - 1})
		from = max(from, r.Offset+1)
		return true
	})
	if err == nil {
		q.window.Compacted(window.Span{First: from, Last: next.LastOffset()})
	}
	return err
}

// handOut locks ready records, lowest first, and copies their batches.
func (q *queue) handOut(owner window.Owner, b *budget, read *partition.Records, into *Result) error {
	w := q.window
	for from := int64(0); b.records > 0 && w.FreeLocks() > 0; {
		first, ok := w.FirstReady(from)
		if !ok {
			break
		}
		source, err := q.batchAt(first, read)
		if err != nil {
			return err
		}
		if source == nil { // compaction took all the rest
			w.Compacted(window.Span{First: first, Last: read.HighWatermark - 1})
			continue
		}
		if err := q.dropCompacted(first, source); err != nil {
			return err
		}
		if first, ok = w.FirstReady(first); !ok || first > source.LastOffset() {
			continue
		}
		if b.spent && len(source) > b.bytes {
			break
		}
		most := b.records
		if !b.exact {
			most = w.FreeLocks()
		}
		taken, count := w.Acquire(owner, window.Span{First: first, Last: source.LastOffset()}, most)
		if len(source) >= excerptFrom && count <= int(source.Count())/2 {
			source = q.excerpts.cut(source, taken)
		}
		from = source.LastOffset() + 1
		into.Records, into.Acquired = append(into.Records, source...), append(into.Acquired, taken...)
		b.records, b.bytes, b.spent = b.records-count, b.bytes-len(source), true
	}
	return nil
}

// batchAt returns the first batch that ends at or after an offset, or nil. It reads the log only
// if read does not hold that batch already.
func (q *queue) batchAt(offset int64, read *partition.Records) (batch.Batch, error) {
	i, _ := slices.BinarySearchFunc(read.Batches, offset, func(b []byte, offset int64) int {
		return int(batch.Batch(b).LastOffset() - offset)
	})
	if i < len(read.Batches) && (i > 0 || batch.Batch(read.Batches[0]).BaseOffset() <= offset) {
		return read.Batches[i], nil
	}
	err := q.readFrom(offset, false, read)
	switch {
	case err != nil:
		return nil, err
	case offset >= read.HighWatermark:
		return nil, errHidden
	case len(read.Batches) == 0:
		return nil, nil
	}
	return read.Batches[0], nil
}

// errHidden is for a record that was readable until the topic's delay.ms was raised.
var errHidden = errors.New("the record is not readable yet")

// excerpts cuts the acquired records out of a large batch, so that workers who share the batch do
// not each get all of it. It caches the last batch, decompressed.
type excerpts struct {
	base  int64
	index *batch.Index
}

func (e *excerpts) of(b batch.Batch) (*batch.Index, error) {
	if e.index != nil && e.base == b.BaseOffset() {
		return e.index, nil
	}
	// The producer's own checksum is checked, since what is cut out gets a new one.
	copied, err := batch.Parse(bytes.Clone(b))
	if err != nil {
		return nil, err
	}
	index, err := copied.Index()
	if err == nil && len(b)+index.HeapBytes() <= maxKeptIndex {
		e.base, e.index = b.BaseOffset(), index
	}
	return index, err
}

// cut returns a batch that has at least the records taken.
func (e *excerpts) cut(b batch.Batch, taken []window.Delivery) batch.Batch {
	index, err := e.of(b)
	if err != nil {
		return b // the client will report the damaged batch
	}
	excerpt := index.Excerpt(func(yield func(first, last int64) bool) {
		for _, d := range taken {
			if !yield(d.First, d.Last) {
				return
			}
		}
	})
	if len(excerpt) > len(b) {
		return b
	}
	return excerpt
}
