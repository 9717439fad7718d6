// Package window decides what becomes of each record of one queue in one
// partition: who holds it, when it is tried again, and when it is given up. It
// does no I/O. Events and the time go in, and changes to be stored come out.
package window

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

const (
	// MaxOpen bounds the records that are unfinished or await publishing as dead letters. At the
	// limit no more are admitted.
	MaxOpen = 50_000
	// Never is a deadline that is never reached.
	Never = math.MaxInt64
	// tick is the least time between two scans of all deadlines, in milliseconds.
	tick = 5
)

// Rules are a queue's settings. They may change at any time.
type Rules struct {
	Lock        time.Duration
	MaxLocks    int
	MaxAttempts int16
	// Backoff follows the first attempt, and doubles up to MaxBackoff.
	Backoff, MaxBackoff time.Duration
	DeadLetters         Address // without a topic, dead records are dropped
	// CountCrashes says that the feature level allows Outcome.Crashes. Without it, no owner counts
	// as Reporting.
	CountCrashes bool
	// Expire says that records may be given up at their Entry.Expires.
	Expire bool
}

func (r Rules) backoff(attempts int16) int64 {
	first := r.Backoff.Milliseconds()
	return min(first<<min(attempts-1, 30), max(first, r.MaxBackoff.Milliseconds()))
}

// Owner identifies a worker's session.
type Owner uint64

// Reporting is set in the Owner of a worker that reports which records it has started. See
// queuemsg.PromiseStages.
const Reporting Owner = 1 << 63

type phase uint8

const (
	finished phase = iota
	ready
	locked
	waiting // for its retry
	blocked // behind an earlier record with its key
	phases
)

type record struct {
	offset   int64
	until    int64  // when its lock or its wait ends
	key      uint64 // its lane, or 0 if its order does not matter
	expires  int64
	owner    Owner
	attempts int16
	crashes  queuemsg.Crashes
	stage    queuemsg.Stage // as its owner has reported it
	phase    phase
}

// Window holds the unfinished records below Next. Times are Unix milliseconds,
// and every method acts as of the last Advance. It is not safe for concurrent use.
type Window struct {
	Rules Rules

	now, deadline int64 // no lock or wait ends before deadline
	floor, next   int64 // the log's start, and the first offset not admitted
	inherited     []Run // what earlier leaders stored about offsets from next on

	records   []record // ascending; finished ones are swept out in bulk
	count     [phases]int
	readyFrom int64 // no record below it is ready
	held      map[Owner]int

	// lanes has the unfinished offsets of each key, in order. All but the first are blocked.
	lanes map[uint64][]int64
	// A lane advances only once its first record is committed as finished. Otherwise the next
	// leader could deliver that record again, after its successor. leaving has the records with keys
	// that have finished in the present change, and left those in the change being stored.
	leaving, left []Entry

	change    Change
	storing   []DeadLetter // in the change that is being stored
	letters   []DeadLetter // stored, and not yet published
	published int64
}

// New returns a window that resumes from p, and takes ownership of its slices.
func New(p Progress, rules Rules) *Window {
	w := &Window{
		Rules: rules, deadline: Never, next: p.Start, inherited: p.Runs, letters: p.Letters, published: p.Published,
		held: map[Owner]int{}, lanes: map[uint64][]int64{},
	}
	w.passFinished()
	return w
}

// Advance sets the time, and ends the locks and waits that have run out.
func (w *Window) Advance(now int64) {
	if w.now = now; now < w.deadline {
		return
	}
	w.deadline = Never
	for i := range w.records {
		r := &w.records[i]
		if r.phase != locked && r.phase != finished && r.expires != 0 {
			if w.expired(r) {
				w.giveUp(r, Cause{Expired: true})
			} else {
				w.deadline = min(w.deadline, max(r.expires, now+tick))
			}
		}
		switch {
		case r.phase != locked && r.phase != waiting:
		case r.until > now:
			w.deadline = min(w.deadline, max(r.until, now+tick))
		case r.phase == locked:
			w.loseLock(r)
		default:
			w.move(r, ready)
		}
	}
}

// Deadline is when Advance may next have something to do.
func (w *Window) Deadline() int64 { return w.deadline }

// Next is the offset from which the log is to be admitted.
func (w *Window) Next() int64 { return w.next }

// HasRoom reports whether more records should be admitted.
func (w *Window) HasRoom() bool {
	return len(w.records)-w.count[finished]+len(w.letters)+len(w.storing)+len(w.change.Letters) < MaxOpen
}

// Ready is the number of records that could be handed out, given locks.
func (w *Window) Ready() int { return w.count[ready] }

// Locked is the number of records that workers hold.
func (w *Window) Locked() int { return w.count[locked] }

// FreeLocks is how many more records workers may hold.
func (w *Window) FreeLocks() int { return max(0, w.Rules.MaxLocks-w.count[locked]) }

// Holds reports whether an owner has any lock.
func (w *Window) Holds(owner Owner) bool { return w.held[owner] > 0 }

// Entry is what the window needs to know of a record in the log.
type Entry struct {
	Offset int64
	// Records that share a Key other than 0 are delivered one at a time.
	Key uint64
	// From Expires on, unless that is 0, the record is dead as soon as no worker holds it.
	Expires int64
}

// Admit adds the log's next record. Any offsets that it skips hold nothing to deliver.
func (w *Window) Admit(e Entry) {
	offset, key := e.Offset, e.Key
	if w.SkipTo(offset); offset < w.next {
		return
	}
	w.sweep()
	w.records = append(w.records, record{offset: offset, key: key, expires: e.Expires})
	w.count[finished]++
	r := &w.records[len(w.records)-1]
	if len(w.inherited) > 0 && w.inherited[0].First <= offset {
		r.attempts, r.until, r.crashes = w.inherited[0].Attempts, w.inherited[0].Due, w.inherited[0].Crashes
	}
	if key != 0 {
		w.lanes[key] = append(w.lanes[key], offset)
	}
	if key != 0 && len(w.lanes[key]) > 1 && !w.expired(r) {
		w.move(r, blocked)
	} else {
		w.schedule(r)
	}
	w.next++
	w.passFinished()
}

// SkipTo finishes the offsets from Next up to end, which hold nothing to deliver.
func (w *Window) SkipTo(end int64) {
	if end > w.next {
		w.note(Span{w.next, end - 1}, Outcome{Done: true})
		w.next = end
		w.passFinished()
	}
}

func (w *Window) passFinished() {
	for len(w.inherited) > 0 && w.inherited[0].First <= w.next {
		r := w.inherited[0]
		if !r.Done && r.Last >= w.next {
			return
		}
		w.next, w.inherited = max(w.next, r.Last+1), w.inherited[1:]
	}
}

// Trim takes the log start offset, and counts the unfinished records below it as lost. Those that
// are locked may still be acknowledged, but are never delivered again.
func (w *Window) Trim(start int64) {
	if start <= w.floor {
		return
	}
	w.floor = start
	for i := range w.records[:w.search(start)] {
		if r := &w.records[i]; r.phase != finished && r.phase != locked {
			w.lose(r)
		}
	}
	w.change.Lost += max(0, start-w.next)
	for _, r := range w.inherited {
		if r.First >= start {
			break
		}
		if r.Done {
			w.change.Lost -= min(r.Last+1, start) - r.First
		}
	}
	w.SkipTo(start)
}

// sweep drops finished records once they are the greater part.
func (w *Window) sweep() {
	if w.count[finished] > len(w.records)/2 {
		w.records = slices.DeleteFunc(w.records, func(r record) bool { return r.phase == finished })
		w.count[finished] = 0
	}
}

// search returns the position of the first record at or after an offset.
func (w *Window) search(offset int64) int {
	return sort.Search(len(w.records), func(i int) bool { return w.records[i].offset >= offset })
}

func (w *Window) within(s Span) []record {
	rest := w.records[w.search(s.First):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].offset > s.Last })]
}

func (w *Window) move(r *record, to phase) {
	if r.phase == locked {
		if w.held[r.owner]--; w.held[r.owner] == 0 {
			delete(w.held, r.owner)
		}
	}
	if r.expires != 0 && to != finished {
		w.deadline = min(w.deadline, r.expires)
	}
	w.count[r.phase]--
	w.count[to]++
	switch r.phase = to; to {
	case ready:
		w.readyFrom = min(w.readyFrom, r.offset)
	case locked:
		w.held[r.owner]++
		w.deadline = min(w.deadline, r.until)
	case waiting:
		w.deadline = min(w.deadline, r.until)
	}
}

func (w *Window) expired(r *record) bool {
	return r.expires != 0 && r.expires <= w.now && w.Rules.Expire
}

func (w *Window) schedule(r *record) {
	switch {
	case w.expired(r):
		w.giveUp(r, Cause{Expired: true})
	case r.until > w.now:
		w.move(r, waiting)
	default:
		w.move(r, ready)
	}
}
