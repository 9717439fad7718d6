package queue

import (
	"bytes"
	"cmp"
	"context"
	"errors"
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
	unfinished     bool // a partition may have records that it could not give just yet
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
		b.unfinished = true
		return false, nil
	}
	q.advance()
	defer q.scheduleWork()
	if q.halted != nil {
		return false, q.halted
	}
	var read partition.Records
	defer read.Release()
	offsets, err := q.replica.PrivateOffsets(q.epoch)
	if err != nil {
		return false, err
	}
	if q.trim(offsets.Start) {
		notify.Poke(s.wake)
		b.unfinished = true
		return q.window.Holds(s.owner), nil
	}
	if q.settings.ReadCommitted {
		offsets.HighWatermark = offsets.LastStable
	}
	err = q.deliver(s, b, 0, offsets.HighWatermark, &read, into)
	if first, ready := q.window.FirstReady(0); ready && len(into.Acquired) == 0 && q.awaitsStore(first, err) {
		err = q.deliver(s, b, q.window.Ready(), offsets.HighWatermark, &read, into)
	}
	if errors.Is(err, kerr.OffsetOutOfRange) { // retention has just moved the start
		notify.Poke(s.wake)
		err = nil
	}
	if errors.Is(err, errLoading) {
		b.unfinished, err = true, nil
	}
	if len(into.Acquired) > 0 || errors.Is(err, errHidden) {
		err = nil // if the error persists, the next fetch reports it
	}
	return q.window.Holds(s.owner), err
}

// deliver makes records ready up to end, and hands them out. stalled is how many are ready already
// but await the object store, and so must not take the place of others.
func (q *queue) deliver(s *Session, b *budget, stalled int, end int64, read *partition.Records, into *Result) error {
	want := stalled + min(b.records, q.window.FreeLocks())
	err := q.admit(s, b, want, end, read)
	if err != nil && !q.awaitsStore(q.unread(), err) {
		return err
	}
	promoted := q.window.Promote(want)
	if err = cmp.Or(q.handOut(s.owner, b, read, into), err); len(into.Acquired) == 0 {
		if q.warnIfFull(); promoted { // those were gone from the log or await the store, and more may be due
			b.unfinished = true
			notify.Poke(s.wake)
		}
	}
	return err
}

// readFrom copies the batches out of the log's mapping and verifies them. Unseen damage could
// otherwise mark records as done, or get a valid checksum in an excerpt.
func (q *queue) readFrom(offset int64, committed bool, into *partition.Records) error {
	return readNow(q.replica, partition.ReadRequest{
		Epoch: q.epoch, Offset: offset, MaxBytes: readBytes, AtLeastOne: true, Committed: committed, Copy: true, Private: true,
	}, into)
}

// awaitsStore reports whether a read at an offset has failed because the object store is slow or down.
func (q *queue) awaitsStore(offset int64, err error) bool {
	return errors.Is(err, errLoading) || errors.Is(err, kerr.KafkaStorageError) && offset < q.replica.LocalStart()
}

// admit reads the log until the window has want records ready. end is the high watermark, or the
// last stable offset for a read-committed group.
func (q *queue) admit(s *Session, b *budget, want int, end int64, read *partition.Records) error {
	defer q.storePassed()
	needsMore := func() bool { return q.window.Ready() < want && !q.intake.asking }
	unfinished, err := q.scan(end, read, needsMore, func(i int) error { return q.admitBatch(read, i) })
	if unfinished {
		notify.Poke(s.wake)
	}
	b.unfinished = b.unfinished || unfinished || q.intake.asking
	return err
}

// scan reads the log towards end while the window has room and more says so. It passes over the
// batches that hold nothing to deliver, and calls visit with the position in read of each other
// one. unfinished says that it stopped only so as not to keep the queue locked.
func (q *queue) scan(end int64, read *partition.Records, more func() bool, visit func(i int) error) (unfinished bool, err error) {
	needsMore := func() bool { return more() && q.window.HasRoom() && q.unread() < end }
	for reads := 0; needsMore(); reads++ {
		if reads == admitReads {
			return true, nil
		}
		if err := q.readFrom(q.unread(), q.settings.ReadCommitted, read); err != nil || len(read.Batches) == 0 {
			return false, err
		}
		for i, data := range read.Batches {
			b := batch.Batch(data)
			if b.IsControl() && !q.isRedriven(b) || b.Count() == 0 || aborted(read, i) {
				q.pass(b.LastOffset() + 1)
			} else if err := visit(i); err != nil {
				return false, err
			}
			if !needsMore() || q.unread() <= b.LastOffset() {
				break
			}
		}
	}
	return false, nil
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

// whole reports whether every offset of a batch has its record.
func whole(b batch.Batch) bool { return int64(b.Count()) == b.LastOffset()-b.BaseOffset()+1 }

// admitBatch adds batch i of a read to the window. It decodes the records only if their keys or
// headers are needed, or if compaction has removed some.
func (q *queue) admitBatch(read *partition.Records, i int) error {
	w, b := q.window, batch.Batch(read.Batches[i])
	if !q.settings.OrderByKey && whole(b) && q.intake.plain(b) {
		from := max(w.Next(), b.BaseOffset())
		for offset := from; offset < min(from+admitStep, b.LastOffset()+1); offset++ {
			w.Admit(window.Entry{Offset: offset})
		}
		return nil
	}
	needsVerdict, err := q.admitRecords(b, false)
	if needsVerdict {
		return q.takeJobIDs(read, i)
	}
	return err
}

// dropGone finishes the ready records, from an offset through the end of the next batch, that
// compaction has removed or a change of bindings has excluded since they were admitted.
func (q *queue) dropGone(from int64, next batch.Batch) error {
	if whole(next) && (from >= q.intake.rebound || q.intake.filter == nil) {
		q.window.Compacted(window.Span{First: from, Last: next.BaseOffset() - 1})
		return nil
	}
	err := next.Each(func(r batch.Record) bool {
		if q.intake.filterFor(next).MatchRecord(r) {
			q.window.Compacted(window.Span{First: from, Last: r.Offset - 1})
			from = max(from, r.Offset+1)
		}
		return true
	})
	if err == nil {
		q.window.Compacted(window.Span{First: from, Last: next.LastOffset()})
	}
	return err
}

// handOut locks ready records, lowest first, and copies their batches. Those on the disk go ahead of
// any that await the object store, whose error it then returns.
func (q *queue) handOut(owner window.Owner, b *budget, read *partition.Records, into *Result) (postponed error) {
	w := q.window
	for from := int64(0); b.records > 0 && w.FreeLocks() > 0; {
		first, ok := w.FirstReady(from)
		if !ok {
			break
		}
		source, err := q.batchAt(first, read)
		if q.awaitsStore(first, err) {
			postponed, from = err, max(first+1, q.replica.LocalStart())
			continue
		}
		if err != nil {
			return err
		}
		if source == nil { // compaction took all the rest
			w.Compacted(window.Span{First: first, Last: read.HighWatermark - 1})
			continue
		}
		if err := q.dropGone(first, source); err != nil {
			return err
		}
		if first, ok = w.FirstReady(first); !ok || first > source.LastOffset() {
			continue
		}
		if b.spent && len(source) > b.bytes {
			b.unfinished = true
			break
		}
		most := b.records
		if !b.exact {
			most = w.FreeLocks()
		}
		taken, count := w.Acquire(owner, window.Span{First: first, Last: source.LastOffset()}, most)
		if q.intake.filter != nil && count < int(source.Count()) {
			if source, err = q.excerpts.only(source, taken); err != nil {
				return err // the locks run out
			}
		} else if len(source) >= excerptFrom && count <= int(source.Count())/2 {
			source = q.excerpts.cut(source, taken)
		}
		from = source.LastOffset() + 1
		into.Records, into.Acquired = appendPublic(into.Records, source), append(into.Acquired, taken...)
		b.records, b.bytes, b.spent = b.records-count, b.bytes-len(source), true
	}
	return postponed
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
	excerpt, err := e.uncompressed(b, taken)
	if err != nil || len(excerpt) > len(b) {
		return b // if it is damaged, the client will report that
	}
	return excerpt
}

// only returns a batch that has exactly the records taken.
func (e *excerpts) only(b batch.Batch, taken []window.Delivery) (batch.Batch, error) {
	excerpt, err := e.uncompressed(b, taken)
	if err != nil || len(excerpt) <= max(len(b), readBytes) {
		return excerpt, err
	}
	// A fetch's budget has counted on the size of b, so keep its compression.
	return b.Filter(batch.Compression{}, func(r batch.Record) bool {
		for len(taken) > 0 && taken[0].Last < r.Offset {
			taken = taken[1:]
		}
		return len(taken) > 0 && taken[0].First <= r.Offset
	})
}

func (e *excerpts) uncompressed(b batch.Batch, taken []window.Delivery) (batch.Batch, error) {
	index, err := e.of(b)
	if err != nil {
		return nil, err
	}
	return index.Excerpt(func(yield func(first, last int64) bool) {
		for _, d := range taken {
			if !yield(d.First, d.Last) {
				return
			}
		}
	}), nil
}
