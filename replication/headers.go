package replication

import (
	"slices"
	"sync"

	"github.com/raftwood/raftwood/log"
)

// HeaderApplier is a StateMachine that needs only the first bytes of most proposals. Those
// bytes are kept from the append, which spares reading the entry back and checking it again.
type HeaderApplier interface {
	// HeaderSuffices reports whether ApplyHeader may replace Apply for e. It may run concurrently with
	// other calls.
	HeaderSuffices(e log.Entry) bool
	// ApplyHeader is Apply for an entry with size bytes of data, of which e.Data holds the first 64.
	ApplyHeader(e log.Entry, size int) any
}

const (
	keptHeaderBytes = 64
	// maxKeptHeaders bounds a replica's queue. The entries beyond it are read from the log.
	maxKeptHeaders = 4 * maxBatchEntries
	// idleHeaders is the capacity that an empty queue keeps.
	idleHeaders = 4
)

// entryHeader is an entry with only the start of its data.
type entryHeader struct {
	entry log.Entry // without Data
	size  int
	data  [keptHeaderBytes]byte
}

// headerQueue holds the headers of entries that are appended and not yet applied, in index
// order. It may lack any of them.
type headerQueue struct {
	mu      sync.Mutex
	headers []entryHeader
}

// add must be called after an append, and before its entries can commit.
func (q *headerQueue) add(entries []log.Entry, m HeaderApplier) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.headers = slices.Grow(q.headers, min(len(entries), maxKeptHeaders-len(q.headers)))
	for _, e := range entries {
		if len(q.headers) < maxKeptHeaders && e.Kind == KindProposal && m.HeaderSuffices(e) {
			h := entryHeader{entry: e, size: len(e.Data)}
			copy(h.data[:], e.Data)
			h.entry.Data = nil
			q.headers = append(q.headers, h)
		}
	}
}

// dropFrom forgets the entries from an index on, which are about to be truncated.
func (q *headerQueue) dropFrom(index uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.headers = slices.DeleteFunc(q.headers, func(h entryHeader) bool { return h.entry.Index >= index })
}

// takeThrough moves the headers up to and including an index to the end of into.
func (q *headerQueue) takeThrough(index uint64, into []entryHeader) []entryHeader {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := 0
	for n < len(q.headers) && q.headers[n].entry.Index <= index {
		n++
	}
	into = append(into, q.headers[:n]...)
	if q.headers = slices.Delete(q.headers, 0, n); len(q.headers) == 0 && cap(q.headers) > idleHeaders {
		q.headers = nil
	}
	return into
}

var takenHeaders = sync.Pool{New: func() any { return new([]entryHeader) }}

// scanCommitted visits the entries from one index up to another, which must all be committed.
// size is that of an entry's whole data, and headerOnly says that e.Data may hold less.
func (r *replica) scanCommitted(from, to uint64, visit func(e log.Entry, size int, headerOnly bool) error) error {
	whole := func(e log.Entry) error { return visit(e, len(e.Data), false) }
	taken := takenHeaders.Get().(*[]entryHeader)
	defer takenHeaders.Put(taken)
	*taken = r.headers.takeThrough(to-1, (*taken)[:0])
	for i := range *taken {
		h := &(*taken)[i]
		if err := r.store.scan(from, h.entry.Index, whole); err != nil {
			return err
		}
		e := h.entry
		e.Data = h.data[:min(h.size, keptHeaderBytes)]
		if err := visit(e, h.size, true); err != nil {
			return err
		}
		from = e.Index + 1
	}
	return r.store.scan(from, to, whole)
}
