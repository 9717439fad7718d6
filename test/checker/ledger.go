package checker

import (
	"fmt"
	"sync"
)

// Outcome is what a writer was told.
type Outcome uint8

const (
	// Unknown may be stored, once.
	Unknown Outcome = iota
	// Acknowledged must be stored, once.
	Acknowledged
	// Refused must never be seen.
	Refused
	// Appended was acknowledged at acks=1, and may be lost.
	Appended
)

// noOffset goes with an outcome that names no offset.
const noOffset = -1

type write struct {
	outcome Outcome
	offset  int64
}

type writerHistory struct {
	// sequenced says that even its writes of unknown outcome keep their order.
	sequenced bool
	writes    []write // by serial
}

// sighting is an observer's word that an offset holds a value.
type sighting struct {
	id ID
	by string
}

// Cleaning says which records a topic may delete.
type Cleaning struct {
	Compact     bool
	RetainBytes int // 0 keeps everything
	// LocalBytes, unless it is 0, makes the topic tiered, and is how much its replicas keep.
	LocalBytes int
}

// ledger is the history of one partition. It is safe for concurrent use.
type ledger struct {
	topic     string
	partition int32
	name      string
	cleaning  Cleaning
	unordered bool // the partition does not take records in their writers' order

	mu      sync.Mutex
	writers []*writerHistory
	seen    map[int64]sighting // the first of each offset
	found   Verdict
}

func newLedger(topic string, partition int32, cleaning Cleaning) *ledger {
	return &ledger{
		topic: topic, partition: partition, name: fmt.Sprintf("%s-%d", topic, partition),
		cleaning: cleaning, seen: map[int64]sighting{},
	}
}

func (l *ledger) addWriter(sequenced bool) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writers = append(l.writers, &writerHistory{sequenced: sequenced})
	return len(l.writers) - 1
}

// begin returns the ids of a writer's next n values, whose outcome is Unknown.
func (l *ledger) begin(writer, n int) []ID {
	l.mu.Lock()
	defer l.mu.Unlock()
	w, ids := l.writers[writer], make([]ID, n)
	for i := range ids {
		ids[i] = ID{writer, len(w.writes)}
		w.writes = append(w.writes, write{Unknown, noOffset})
	}
	return ids
}

// finish notes the outcome of a batch, and the offset of its first value.
func (l *ledger) finish(ids []ID, outcome Outcome, offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range ids {
		l.writers[id.Writer].writes[id.Serial] = write{outcome, offset}
		if outcome == Acknowledged && offset != noOffset {
			l.sight(offset, sighting{id, "its acknowledgement"})
			offset++
		}
	}
}

// observe notes a committed record. It reports false if nobody sent that.
func (l *ledger) observe(by string, r record) (ID, bool) {
	id, ok := r.identify(l.name)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.found.Reads++
	if !ok || id.Writer < 0 || id.Writer >= len(l.writers) || id.Serial < 0 || id.Serial >= len(l.writers[id.Writer].writes) {
		l.found.flag(Garbled, "%s: %s found key %.40q and value %.40q at offset %d", l.name, by, r.key, r.value, r.offset)
		return id, false
	}
	l.sight(r.offset, sighting{id, by})
	return id, true
}

func (l *ledger) sight(offset int64, s sighting) {
	if first, ok := l.seen[offset]; !ok {
		l.seen[offset] = s
	} else if first.id != s.id {
		l.found.flag(Diverged, "%s: offset %d holds %v for %s, and %v for %s", l.name, offset, first.id, first.by, s.id, s.by)
	}
}

func (l *ledger) flag(kind Kind, format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.found.flag(kind, "%s: %s", l.name, fmt.Sprintf(format, args...))
}
