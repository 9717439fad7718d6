package window

import (
	"maps"
	"sort"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

type phase uint8

const (
	finished phase = iota
	leaving        // finished, but still in its lane until that is stored
	ready
	locked
	waiting // for its retry to be due, and then for its turn
	blocked // behind an earlier record in its lane
	lapsed  // expired, and waiting for room among the dead letters
	phases
)

// none is the position of no record.
const none = -1

type record struct {
	offset  int64
	until   int64 // when its lock or its wait ends
	since   int64 // when it was locked
	expires int64
	owner   Owner
	// A lane is the records of one key, linked by their positions. All but the first are blocked.
	key            uint64 // 0 if its order does not matter
	earlier, later int32
	attempts       int16
	crashes        queuemsg.Crashes
	stage          queuemsg.Stage // as its owner has reported it
	phase          phase
}

func (r *record) open() bool { return r.phase > leaving }

// table holds records, and indexes them so that no operation has to visit those that it does not
// affect. A record's position stays the same until the next sweep.
type table struct {
	records []record // ascending; finished ones are swept out in bulk
	count   [phases]int
	in      [phases]positions
	// readyRetries counts the ready records that have had to wait.
	readyRetries int
	// A record's timer is not removed early, so either heap may name one that has moved on.
	waits, expiries timers
	lanes           map[uint64]int64 // the last offset in each
	held            map[Owner]int
}

// add appends a record as blocked, and returns its position.
func (t *table) add(r record) int {
	i := len(t.records)
	r.phase, r.earlier, r.later = blocked, none, none
	if r.key != 0 {
		if last, ok := t.lanes[r.key]; ok {
			r.earlier = int32(t.search(last))
			t.records[r.earlier].later = int32(i)
		}
		t.lanes[r.key] = r.offset
	}
	t.records = append(t.records, r)
	t.index(i)
	if r.expires != 0 {
		t.expiries.push(timer{r.expires, i})
	}
	return i
}

func (t *table) index(i int) {
	r := &t.records[i]
	t.count[r.phase]++
	if t.in[r.phase].add(i); r.phase == waiting {
		t.waits.push(timer{r.until, i})
	} else if r.phase == ready && r.until != 0 {
		t.readyRetries++
	}
}

func (t *table) move(i int, to phase) {
	r := &t.records[i]
	if r.phase == ready && r.until != 0 {
		t.readyRetries--
	} else if r.phase == locked {
		if t.held[r.owner]--; t.held[r.owner] == 0 {
			delete(t.held, r.owner)
		}
	}
	t.count[r.phase]--
	t.in[r.phase].remove(i)
	if r.phase = to; to == locked {
		t.held[r.owner]++
	}
	t.index(i)
}

// leaveLane finishes a leaving record. It returns the record that this makes the first, or none.
func (t *table) leaveLane(i int) int {
	t.move(i, finished)
	r := &t.records[i]
	switch {
	case r.later != none:
		t.records[r.later].earlier = r.earlier
	case r.earlier != none:
		t.lanes[r.key] = t.records[r.earlier].offset
	default:
		delete(t.lanes, r.key)
	}
	if r.earlier == none {
		return int(r.later)
	}
	t.records[r.earlier].later = r.later
	return none
}

// keptRecords is the capacity that an empty table may keep.
const keptRecords = 16 << 10

// sweep drops finished records once they are the greater part.
func (t *table) sweep() {
	if t.count[finished] <= len(t.records)/2 {
		return
	}
	kept := t.records[:0]
	for _, r := range t.records {
		if r.phase == finished {
			continue
		}
		if r.earlier != none {
			kept[r.earlier].later = int32(len(kept))
		}
		if r.later != none {
			t.records[r.later].earlier = int32(len(kept))
		}
		kept = append(kept, r)
	}
	t.records, t.count, t.readyRetries = kept, [phases]int{}, 0
	t.waits, t.expiries = t.waits[:0], t.expiries[:0]
	if cap(kept) > max(keptRecords, 4*len(kept)) {
		t.records, t.lanes = append([]record(nil), kept...), maps.Collect(maps.All(t.lanes))
		t.in, t.waits, t.expiries = [phases]positions{}, nil, nil
	}
	for p := range t.in {
		t.in[p].clear()
	}
	for i := range t.records {
		t.index(i)
		if r := &t.records[i]; r.expires != 0 && r.open() {
			t.expiries.push(timer{r.expires, i})
		}
	}
}

// search returns the position of the first record at or after an offset.
func (t *table) search(offset int64) int {
	return sort.Search(len(t.records), func(i int) bool { return t.records[i].offset >= offset })
}

// within returns the positions from that of the first record in s up to that after the last.
func (t *table) within(s Span) (from, to int) {
	from = t.search(s.First)
	rest := t.records[from:]
	if n := s.Last - s.First; n >= 0 && n < int64(len(rest)) {
		rest = rest[:n+1]
	}
	return from, from + sort.Search(len(rest), func(i int) bool { return rest[i].offset > s.Last })
}
