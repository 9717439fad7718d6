// Package window decides what becomes of each record of one queue in one
// partition: who holds it, when it is tried again, and when it is given up. It
// does no I/O. Events and the time go in, and changes to be stored come out.
package window

import (
	"math"
	"time"
)

const (
	// Rules.MaxOpen lies from BaseOpen to MaxOpen. That leaves room for fresh records beside a
	// million that wait.
	BaseOpen, MaxOpen = 50_000, 1_100_000
	// Never is a deadline that is never reached.
	Never = math.MaxInt64
	// tick is the least time between two deadlines, in milliseconds.
	tick = 5
)

// Rules are a queue's settings. They may change at any time.
type Rules struct {
	// Renewals extend a Lock, but not past MaxHold after the delivery, unless that is 0.
	Lock, MaxHold time.Duration
	MaxLocks      int
	// MaxOpen bounds the unfinished records. At the limit no more are admitted. 0 means BaseOpen.
	MaxOpen     int
	MaxAttempts int16
	// Backoff follows the first attempt, and doubles up to MaxBackoff.
	Backoff, MaxBackoff time.Duration
	DeadLetters         Address // without a topic, dead records are dropped
	// Level2 says that the feature level allows crashes, expiry times and errors to be stored.
	// Without it, no owner counts as Reporting.
	Level2 bool
	// Expire says that records may be given up at their Entry.Expires.
	Expire bool
	// Adopt says that no Entry has a Key. The retries that earlier leaders stored are then admitted
	// without the log, as soon as Next reaches them.
	Adopt bool
}

func (r *Rules) backoff(attempts int16) int64 {
	first := r.Backoff.Milliseconds()
	return min(first<<min(attempts-1, 30), max(first, r.MaxBackoff.Milliseconds()))
}

// Owner identifies a worker's session.
type Owner uint64

// Reporting is set in the Owner of a worker that reports which records it has started. See
// queuemsg.PromiseStages.
const Reporting Owner = 1 << 63

// Window holds the unfinished records below Next. Times are Unix milliseconds,
// and every method acts as of the last Advance. It is not safe for concurrent use.
type Window struct {
	Rules Rules
	table

	now, lockDeadline int64 // no lock ends before lockDeadline
	floor, next       int64 // the log's start, and the first offset not admitted
	inherited         Runs  // what earlier leaders stored about offsets from next on
	errors            map[int64][]byte

	freshTurn bool // fresh records get the larger half of the next odd number

	change      part   // the present one
	full        []part // precede change, and have not been taken
	storing     part
	letters     []DeadLetter // stored, and not yet published
	letterBytes int          // of all letters that are not published, stored or not
	published   int64
}

// New returns a window that resumes from p, and takes ownership of it.
func New(p Progress, rules Rules) *Window {
	w := &Window{
		lockDeadline: Never, next: p.Start, inherited: p.Runs, errors: p.Errors,
		letters: p.Letters, letterBytes: bytesOf(p.Letters...), published: p.Published,
		table: table{held: map[Owner]int{}, lanes: map[uint64]int64{}},
	}
	w.passInherited()
	w.Rules = rules
	return w
}

// Advance sets the time, ends the locks that have run out, and gives up the records that have expired.
func (w *Window) Advance(now int64) {
	if w.now = now; now >= w.lockDeadline {
		w.expireLocks()
	}
	for w.Rules.Expire && w.expiries.first() <= now {
		i := w.expiries.pop()
		if r := &w.records[i]; r.phase == locked {
			r.expires = 1 // so that it stays expired if the clock is set back
		} else if r.open() {
			w.move(i, lapsed)
		}
	}
	w.giveUpLapsed()
}

// Deadline is when Advance or Promote may next have something new to do.
func (w *Window) Deadline() int64 {
	next := int64(Never)
	if w.Rules.Expire {
		next = w.expiries.first()
	}
	if due := w.waits.first(); due > w.now {
		next = min(next, due)
	}
	if next < Never-tick {
		next += (tick - next%tick) % tick
	}
	return min(next, w.lockDeadline)
}

// Next is the offset from which the log is to be admitted.
func (w *Window) Next() int64 { return w.next }

// Open is the number of records that are admitted and not finished.
func (w *Window) Open() int { return len(w.records) - w.count[finished] - w.count[leaving] }

// HasRoom reports whether more records should be admitted.
func (w *Window) HasRoom() bool { return w.Open() < max(w.Rules.MaxOpen, BaseOpen) }

// Resuming reports whether Next has yet to pass all that earlier leaders stored.
func (w *Window) Resuming() bool { return w.inherited.Len() > 0 }

// Ready is the number of records that could be handed out, given locks. A retry that had to wait
// counts only after Promote.
func (w *Window) Ready() int { return w.count[ready] }

// Locked is the number of records that workers hold.
func (w *Window) Locked() int { return w.count[locked] }

// FreeLocks is how many more records workers may hold. It is 0 while too many dead letters wait,
// since any record that is handed out could add one.
func (w *Window) FreeLocks() int {
	if w.letterBytes >= maxLetterBytes {
		return 0
	}
	return max(0, w.Rules.MaxLocks-w.count[locked])
}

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
	if w.SkipTo(e.Offset); e.Offset < w.next {
		return
	}
	w.sweep()
	var stored Outcome
	if r := w.inherited.first(); r.First <= e.Offset {
		stored = r.Outcome
	}
	w.admit(e, stored)
	w.passInherited()
}

func (w *Window) admit(e Entry, stored Outcome) {
	i := w.add(record{offset: e.Offset, key: e.Key, expires: e.Expires, attempts: stored.Attempts, until: stored.Due, crashes: stored.Crashes})
	if r := &w.records[i]; r.earlier == none || w.expired(r) {
		w.schedule(i)
	}
	w.next++
}

// SkipTo finishes the offsets from Next up to end, which hold nothing to deliver.
func (w *Window) SkipTo(end int64) { w.skipTo(end, 0, 0) }

func (w *Window) skipTo(end, lost, duplicates int64) {
	if end <= w.next {
		return
	}
	w.note(Span{w.next, end - 1}, Outcome{Done: true})
	w.change.Lost += lost
	w.change.Duplicates += duplicates
	if w.inherited.first().First < end {
		for offset := range w.errors {
			if w.next <= offset && offset < end {
				w.keepError(offset, nil)
			}
		}
	}
	w.next = end
	w.passInherited()
}

// passInherited moves Next past the offsets that need no look at the log.
func (w *Window) passInherited() {
	for w.Resuming() {
		switch r := w.inherited.first(); {
		case r.First > w.next:
			return
		case r.Done || r.Last < w.next:
			w.next = max(w.next, r.Last+1)
			w.inherited.dropFirst()
		case w.Rules.Adopt && w.HasRoom():
			w.admit(Entry{Offset: w.next, Expires: r.Expires}, r.Outcome)
		default:
			return
		}
	}
}

// Trim takes the log start offset, and counts the unfinished records below it as lost. Those that
// are locked may still be acknowledged, but are never delivered again.
func (w *Window) Trim(start int64) {
	if start <= w.floor {
		return
	}
	from, to := w.within(Span{w.floor, start - 1})
	w.floor = start
	// One run covers all from a lost record to the next locked one, however scattered the losses are.
	for i, first := from, int64(Never); i < to; i++ {
		if r := &w.records[i]; r.phase == locked {
			first = Never
		} else if r.open() {
			w.note(Span{min(first, r.offset), r.offset}, Outcome{Done: true})
			w.retire(i)
			w.change.Lost++
			first = r.offset + 1
		}
	}
	lost := start - w.next
	for r := range w.inherited.All() {
		if r.First >= start {
			break
		}
		if r.Done {
			lost -= min(r.Last+1, start) - r.First
		}
	}
	w.skipTo(start, lost, 0)
}

func (w *Window) expired(r *record) bool {
	return r.expires != 0 && r.expires <= w.now && w.Rules.Expire
}

// schedule takes a record that neither a lock nor its lane holds back.
func (w *Window) schedule(i int) {
	switch r := &w.records[i]; {
	case w.expired(r):
		w.move(i, lapsed)
		w.giveUpLapsed()
	case r.until != 0:
		w.move(i, waiting)
	default:
		w.move(i, ready)
	}
}

// Promote makes due retries ready, longest overdue first, for a fetch of want records. They get
// half of the fetch, and what fresh records leave of the rest, so that neither kind starves the
// other. It must follow the admission of fresh records, and reports whether it made any ready.
func (w *Window) Promote(want int) (promoted bool) {
	if want == 0 || w.waits.first() > w.now {
		return false
	}
	share := (want + 1) / 2
	if w.freshTurn {
		share = want / 2
	}
	w.freshTurn = w.freshTurn != (want%2 == 1)
	for w.waits.first() <= w.now && (w.readyRetries < share || w.Ready() < want) {
		if i := w.waits.pop(); w.records[i].phase == waiting {
			w.move(i, ready)
			promoted = true
		}
	}
	return promoted
}
