package partition

import (
	"cmp"
	"math"
	"slices"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

// Past either limit, a partition opens no new transaction.
const (
	maxOpenTransactions = 10_000
	maxAborted          = 1_000_000 // each 16 bytes, until retention or compaction takes its records
)

// span is the offsets of a transaction's first record and of its marker.
type span struct{ first, marker int64 }

// transactionTable holds the open and aborted transactions, which read_committed fetches need. It
// does the job of Kafka's transaction index.
type transactionTable struct {
	open      map[int64]int64 // by producer, the offset of the first record
	firstOpen int64           // the least of them, if there are any

	// aborted covers every aborted record in the log: by producer, oldest first. Each replica drops
	// the spans whose records it has compacted away, so only in those can replicas differ.
	aborted      map[int64][]span
	abortedCount int
}

// stable returns the first offset of the oldest open transaction, or end if none is open.
func (t *transactionTable) stable(end int64) int64 {
	if len(t.open) == 0 {
		return end
	}
	return t.firstOpen
}

// begin opens the producer's transaction at an offset, unless it is open.
func (t *transactionTable) begin(producer, offset int64) {
	if _, ok := t.open[producer]; ok {
		return
	}
	if len(t.open) == 0 {
		t.open, t.firstOpen = map[int64]int64{}, offset
	}
	t.open[producer] = offset
	t.firstOpen = min(t.firstOpen, offset)
}

func (t *transactionTable) end(m batch.Marker, offset int64) {
	first, ok := t.open[m.ProducerID]
	if !ok {
		return
	}
	delete(t.open, m.ProducerID)
	if !m.Commit {
		t.abort(m.ProducerID, span{first, offset})
	}
	if first == t.firstOpen {
		t.firstOpen = math.MaxInt64
		for _, first := range t.open {
			t.firstOpen = min(t.firstOpen, first)
		}
	}
}

func (t *transactionTable) abort(producer int64, s span) {
	if t.aborted == nil {
		t.aborted = map[int64][]span{}
	}
	t.aborted[producer] = append(t.aborted[producer], s)
	t.abortedCount++
}

// abortedSpan returns the aborted transaction to which a batch belongs.
func (t *transactionTable) abortedSpan(b batch.Batch) (span, bool) {
	if !b.IsTransactional() {
		return span{}, false
	}
	spans := t.aborted[b.Producer().ID]
	i := endingFrom(spans, b.BaseOffset())
	if i == len(spans) || spans[i].first > b.BaseOffset() {
		return span{}, false
	}
	return spans[i], true
}

// forgetAborted drops the transactions that ended below an offset.
func (t *transactionTable) forgetAborted(below int64) { t.forgetAbortedWithin(0, below) }

// forgetAbortedWithin drops the transactions that lie wholly in [from, to).
func (t *transactionTable) forgetAbortedWithin(from, to int64) {
	for producer, spans := range t.aborted {
		i, j := endingFrom(spans, from), endingFrom(spans, to)
		if i < j && spans[i].first < from {
			i++
		}
		t.abortedCount -= j - i
		switch {
		case i == j:
		case j-i == len(spans):
			delete(t.aborted, producer)
		case i == 0:
			t.aborted[producer] = spans[j:]
		default:
			t.aborted[producer] = slices.Concat(spans[:i], spans[j:]) // a checkpoint may be reading the old list
		}
	}
}

// endingFrom returns the index of the first span whose marker is at or after an offset.
func endingFrom(spans []span, offset int64) int {
	i, _ := slices.BinarySearchFunc(spans, offset, func(s span, offset int64) int { return cmp.Compare(s.marker, offset) })
	return i
}
