package partition

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// These constants affect the replicated state, so changing one needs a new stateVersion.
const (
	// recentBatches is how many requests Kafka's producers keep in flight.
	recentBatches = 5
	// A producer is forgotten after producerExpiry without a write, or once maxProducers others
	// of its kind have written since. Its next batch may then have any sequence. A producer with an
	// open transaction is never forgotten, or else a duplicate of its previous marker would end
	// that transaction.
	producerExpiry = 24 * time.Hour
	maxProducers   = 10_000
	// maxAgeStep is the most that producers age from one entry to the next. Otherwise an outage or
	// a jump of the clock would expire them, and their retries would be stored twice.
	maxAgeStep = time.Hour
)

// batchMetadata is what the partition remembers of a producer's batch, to answer a retry of it.
type batchMetadata struct {
	sequence, count int32
	offset          int64
	appendTime      int64 // -1 unless the batch carries the broker's time
}

func metadataOf(b batch.Batch) batchMetadata {
	s := batchMetadata{sequence: b.Producer().Sequence, count: b.Count(), offset: b.BaseOffset(), appendTime: -1}
	if b.HasAppendTime() {
		s.appendTime = b.MaxTime()
	}
	return s
}

// sequenceAt returns the sequence so many records after the batch's first.
func (s batchMetadata) sequenceAt(records int32) int32 { return (s.sequence + records) & math.MaxInt32 }

// producerState is a producer's latest batches and marker. The zero value is an
// unknown producer.
type producerState struct {
	epoch  int16
	size   int
	recent [recentBatches]batchMetadata // of this epoch, oldest first
	next   int64                        // the offset after its last batch or marker

	// sequenced is true if the producer's next sequence is known: it has written in this epoch, or
	// a marker bumped the epoch, so that 0 comes next.
	sequenced     bool
	inTransaction bool
	decision      int64 // the batch.Marker.Decision of its last marker
}

// continues reports whether b belongs to a transaction that is open here.
func (h *producerState) continues(b batch.Batch) bool {
	return h.inTransaction && b.IsTransactional() && b.Producer().Epoch == h.epoch
}

func (h *producerState) last() batchMetadata { return h.recent[h.size-1] }

// check returns no error if b is the producer's next batch or a retry. For a retry it also returns
// the original. Any other batch is out of sequence or fenced.
func (h *producerState) check(b batch.Batch) (original batchMetadata, retry bool, err error) {
	from := b.Producer()
	var expected int32
	switch {
	case from.Epoch < h.epoch:
		return batchMetadata{}, false, kafkaerr.New(kerr.InvalidProducerEpoch,
			"producer %d sent epoch %d, but has already written with epoch %d", from.ID, from.Epoch, h.epoch)
	case !h.sequenced:
		return batchMetadata{}, false, nil
	case from.Epoch == h.epoch && h.size > 0:
		for _, s := range h.recent[:h.size] {
			if s.sequence == from.Sequence && s.count == b.Count() {
				return s, true, nil
			}
		}
		expected = h.last().sequenceAt(h.last().count)
	}
	if from.Sequence != expected {
		return batchMetadata{}, false, kafkaerr.New(kerr.OutOfOrderSequenceNumber,
			"producer %d sent sequence %d in epoch %d, where %d comes next", from.ID, from.Sequence, from.Epoch, expected)
	}
	return batchMetadata{}, false, nil
}

// add records a batch of records that has been assigned its offsets.
func (h *producerState) add(b batch.Batch) {
	if epoch := b.Producer().Epoch; epoch != h.epoch {
		*h = producerState{epoch: epoch, decision: h.decision}
	}
	h.next, h.sequenced, h.inTransaction = b.LastOffset()+1, true, b.IsTransactional()
	if h.size == recentBatches {
		h.size = copy(h.recent[:], h.recent[1:])
	}
	h.recent[h.size] = metadataOf(b)
	h.size++
}

// end records a transaction marker. One with a higher epoch fences the producer's earlier epochs.
func (h *producerState) end(m batch.Marker, offset int64) {
	if m.Epoch > h.epoch {
		*h = producerState{epoch: m.Epoch, sequenced: h.next > 0}
	}
	h.next, h.inTransaction, h.decision = offset+1, false, m.Decision
}

type producer struct {
	producerState
	id           int64
	lastWrite    int64 // the entry's AppendedAt
	since        int64 // producerTable.age at that write
	older, newer *producer
}

// producerTable holds the idempotent producers.
type producerTable struct {
	byID map[int64]*producer
	// Each idempotency key of the HTTP API is a producer. Those are listed and capped apart, or else
	// a burst of keys would have the partition forget a client that is about to retry.
	issued, keyed producerList
	age, agedAt   int64 // age advances by at most maxAgeStep per entry; agedAt is the last entry's AppendedAt
}

// producerList is ordered by the last write.
type producerList struct {
	oldest, newest *producer
	size           int
}

func (t *producerTable) listOf(id int64) *producerList {
	if id&batch.KeyedProducer != 0 {
		return &t.keyed
	}
	return &t.issued
}

// all yields the producers with issued ids and then the keyed ones, each oldest first.
func (t *producerTable) all(yield func(*producer) bool) {
	for _, p := range [...]*producer{t.issued.oldest, t.keyed.oldest} {
		for ; p != nil; p = p.newer {
			if !yield(p) {
				return
			}
		}
	}
}

func (t *producerTable) producerState(id int64) producerState {
	if p := t.byID[id]; p != nil {
		return p.producerState
	}
	return producerState{}
}

// touch returns the state of a producer that has just written, and makes it the newest.
func (t *producerTable) touch(id, appendedAt int64) *producerState {
	p, list := t.byID[id], t.listOf(id)
	switch {
	case p == nil:
		if list.size >= maxProducers {
			t.evict(list)
		}
		p = &producer{id: id}
		t.push(p)
	case p != list.newest:
		t.remove(p)
		t.push(p)
	}
	p.lastWrite, p.since = appendedAt, t.age
	return &p.producerState
}

func (t *producerTable) evict(from *producerList) {
	for p := from.oldest; p != nil; p = p.newer {
		if !p.inTransaction {
			t.remove(p)
			return
		}
	}
}

func (t *producerTable) expire(now int64) {
	t.age, t.agedAt = t.age+min(now-t.agedAt, int64(maxAgeStep)), now
	for _, p := range [...]*producer{t.issued.oldest, t.keyed.oldest} {
		for ; p != nil && t.age-p.since > int64(producerExpiry); p = p.newer {
			if !p.inTransaction {
				t.remove(p) // which leaves p.newer as it is
			}
		}
	}
}

func (t *producerTable) push(p *producer) {
	if t.byID == nil {
		t.byID = make(map[int64]*producer)
	}
	t.byID[p.id] = p
	list := t.listOf(p.id)
	p.older, p.newer = list.newest, nil
	if list.newest == nil {
		list.oldest = p
	} else {
		list.newest.newer = p
	}
	list.newest = p
	list.size++
}

func (t *producerTable) remove(p *producer) {
	delete(t.byID, p.id)
	list := t.listOf(p.id)
	if p.older == nil {
		list.oldest = p.newer
	} else {
		p.older.newer = p.newer
	}
	if p.newer == nil {
		list.newest = p.older
	} else {
		p.newer.older = p.older
	}
	list.size--
}
