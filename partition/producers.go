package partition

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/batch"
	"github.com/raftwood/raftwood/internal/kafkaerr"
)

// These decide what the committed state is, so changing one needs a new
// stateVersion.
const (
	// recentBatches is how many requests Kafka's producers keep in flight.
	recentBatches = 5
	// A producer is forgotten after this long without a write, or once this many
	// others have written since. It may then go on at any sequence.
	producerExpiry = 24 * time.Hour
	maxProducers   = 10_000
)

// stored is where one of a producer's batches went.
type stored struct {
	sequence, count int32
	offset          int64
	appendTime      int64 // -1 unless the batch carries the broker's time
}

func storedOf(b batch.Batch) stored {
	s := stored{sequence: b.Producer().Sequence, count: b.Count(), offset: b.BaseOffset(), appendTime: -1}
	if b.HasAppendTime() {
		s.appendTime = b.MaxTime()
	}
	return s
}

// history is a producer's latest batches. The zero value is an unknown producer.
type history struct {
	epoch  int16
	size   int
	recent [recentBatches]stored // oldest first
}

func (h *history) last() stored { return h.recent[h.size-1] }

// check decides whether b is a known producer's next batch, a retry of original, or
// out of turn.
func (h *history) check(b batch.Batch) (original stored, retry bool, err error) {
	from := b.Producer()
	var expected int32
	switch {
	case from.Epoch < h.epoch:
		return stored{}, false, kafkaerr.New(kerr.InvalidProducerEpoch,
			"producer %d sent epoch %d, but has already written with epoch %d", from.ID, from.Epoch, h.epoch)
	case from.Epoch == h.epoch:
		for _, s := range h.recent[:h.size] {
			if s.sequence == from.Sequence && s.count == b.Count() {
				return s, true, nil
			}
		}
		expected = (h.last().sequence + h.last().count) & math.MaxInt32
	}
	if from.Sequence != expected {
		return stored{}, false, kafkaerr.New(kerr.OutOfOrderSequenceNumber,
			"producer %d sent sequence %d in epoch %d, where %d comes next", from.ID, from.Sequence, from.Epoch, expected)
	}
	return stored{}, false, nil
}

func (h *history) add(epoch int16, s stored) {
	if epoch != h.epoch {
		*h = history{epoch: epoch}
	}
	if h.size == recentBatches {
		h.size = copy(h.recent[:], h.recent[1:])
	}
	h.recent[h.size] = s
	h.size++
}

type producer struct {
	history
	id           int64
	lastWrite    int64 // the entry's AppendedAt
	older, newer *producer
}

// producerTable holds the idempotent producers, listed by their last write.
type producerTable struct {
	byID           map[int64]*producer
	oldest, newest *producer
}

func (t *producerTable) history(id int64) history {
	if p := t.byID[id]; p != nil {
		return p.history
	}
	return history{}
}

// record notes a committed batch.
func (t *producerTable) record(b batch.Batch, appendedAt int64) {
	from := b.Producer()
	if from.ID < 0 {
		return
	}
	p := t.byID[from.ID]
	switch {
	case p == nil:
		if len(t.byID) == maxProducers {
			t.remove(t.oldest)
		}
		p = &producer{id: from.ID}
		t.push(p)
	case p != t.newest:
		t.remove(p)
		t.push(p)
	}
	p.lastWrite = appendedAt
	p.add(from.Epoch, storedOf(b))
}

func (t *producerTable) expire(now int64) {
	for t.oldest != nil && now-t.oldest.lastWrite > int64(producerExpiry) {
		t.remove(t.oldest)
	}
}

func (t *producerTable) push(p *producer) {
	if t.byID == nil {
		t.byID = make(map[int64]*producer)
	}
	t.byID[p.id] = p
	p.older, p.newer = t.newest, nil
	if t.newest == nil {
		t.oldest = p
	} else {
		t.newest.newer = p
	}
	t.newest = p
}

func (t *producerTable) remove(p *producer) {
	delete(t.byID, p.id)
	if p.older == nil {
		t.oldest = p.newer
	} else {
		p.older.newer = p.newer
	}
	if p.newer == nil {
		t.newest = p.older
	} else {
		p.newer.older = p.older
	}
}
