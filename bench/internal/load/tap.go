package load

import (
	"sync"
	"sync/atomic"
	"time"
)

// An audit follows one reading of the whole topic, by one group.
type audit struct {
	run      *run
	ledgers  []lockedLedger // by stream
	position []atomic.Int64 // by partition
	distinct atomic.Int64   // records read, each counted once
	lastRead atomic.Int64   // when, since the run began

	mu   sync.Mutex
	taps []*Tap
}

type lockedLedger struct {
	sync.Mutex
	ledger
}

func newAudit(r *run) *audit {
	return &audit{run: r, ledgers: make([]lockedLedger, len(r.streams)), position: make([]atomic.Int64, r.spec.Partitions)}
}

func (a *audit) newTap() *Tap {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.taps = append(a.taps, &Tap{audit: a})
	return a.taps[len(a.taps)-1]
}

// missing counts the acknowledged records not read so far. Every send must have been answered.
func (a *audit) missing() (n int64) {
	for i := range a.ledgers {
		l, s := &a.ledgers[i], &a.run.streams[i]
		l.Lock()
		n += int64(s.sent.Load() - l.count)
		for seq := range s.failed.all {
			if !l.has(seq) {
				n--
			}
		}
		l.Unlock()
	}
	return n
}

// unread counts the positions before ends that have not been reached.
func (a *audit) unread(ends []int64) (n int64) {
	for partition, end := range ends {
		n += max(end-a.position[partition].Load(), 0)
	}
	return n
}

// A Tap takes the records that one goroutine receives. For each lot that arrives
// together it is given Begin, the records, and Done, without blocking in between.
type Tap struct {
	audit     *audit
	partition int
	now       time.Duration
	held      *lockedLedger
	fresh     int64
	meter     meter
	faults    Faults
}

// Begin starts a lot of records that have just arrived from a partition.
func (t *Tap) Begin(partition int) { t.partition, t.now = partition, t.audit.run.elapsed() }

// Record takes the value of a record from a system without keys, and does not keep it.
func (t *Tap) Record(value []byte) {
	if s, ok := t.admit(value); ok && s.measured {
		t.meter.record(t.now-s.due, t.now, 1)
	}
}

// Keyed is Record for a system with keys.
func (t *Tap) Keyed(key, value []byte) {
	if s, ok := t.admitKeyed(key, value); ok && s.measured {
		t.meter.record(t.now-s.due, t.now, 1)
	}
}

// Delayed is Keyed for the delay pattern. DueAt is when the system says that
// the record was due, or zero if it does not say.
func (t *Tap) Delayed(key, value []byte, dueAt time.Time) {
	s, ok := t.admitKeyed(key, value)
	if !ok {
		return
	}
	// The system's own word cannot excuse it. It counts in whole milliseconds.
	due := s.due + t.audit.run.spec.Delay
	early := t.now < due-time.Millisecond
	if !dueAt.IsZero() {
		due = dueAt.Sub(t.audit.run.start)
	}
	if early || t.now < due {
		t.faults.Early++
	}
	if s.measured {
		t.meter.record(t.now-due, t.now, 1)
	}
}

func (t *Tap) admitKeyed(key, value []byte) (stamp, bool) {
	s, ok := t.admit(value)
	if ok && !t.audit.run.keys.match(key, s) {
		t.faults.Corrupt++
	}
	return s, ok
}

// admit reports whether value is a record that was sent, and not read before.
func (t *Tap) admit(value []byte) (stamp, bool) {
	r := t.audit.run
	s, intact := r.payloads.check(value)
	if !intact || s.stream >= len(r.streams) {
		t.faults.Corrupt++
		return s, false
	}
	if l := &t.audit.ledgers[s.stream]; l != t.held {
		if !r.unordered && s.stream%r.spec.Partitions != t.partition {
			t.faults.Corrupt++
			return s, false
		}
		t.release()
		l.Lock()
		t.held = l
	}
	switch {
	case s.seq >= r.streams[s.stream].sent.Load():
		t.faults.Corrupt++
		return s, false
	case t.held.has(s.seq):
		t.faults.Duplicated++
		return s, false
	case s.seq < t.held.next && !r.unordered:
		t.faults.Reordered++
	}
	t.held.add(s.seq)
	t.fresh++
	return s, true
}

func (t *Tap) release() {
	if t.held != nil {
		t.held.Unlock()
		t.held = nil
	}
}

// Done ends a lot. Next is the position in the partition that follows it.
func (t *Tap) Done(next int64) {
	t.release()
	t.audit.position[t.partition].Store(next)
	if t.fresh > 0 {
		t.audit.lastRead.Store(int64(t.audit.run.elapsed()))
		t.audit.distinct.Add(t.fresh)
		t.fresh = 0
	}
}
