package window

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// Delivery is consecutive records that are handed out with the same delivery count.
type Delivery struct {
	Span
	Attempt int16
	Crashes queuemsg.Crashes
}

// FirstReady returns the first offset, at or after from, that could be handed out.
func (w *Window) FirstReady(from int64) (offset int64, ok bool) {
	if i := w.in[ready].next(w.search(from)); i != none {
		return w.records[i].offset, true
	}
	return 0, false
}

// Acquire locks up to most of the ready records in s, lowest first.
func (w *Window) Acquire(owner Owner, s Span, most int) (taken []Delivery, count int) {
	most = min(most, w.FreeLocks())
	for i := range w.in[ready].between(w.within(s)) {
		if count >= most {
			break
		}
		r := &w.records[i]
		r.owner, r.since, r.stage = owner, w.now, 0
		r.attempts++
		w.move(i, locked)
		w.renew(r)
		count++
		if n := len(taken) - 1; n >= 0 && taken[n].Last+1 == r.offset && taken[n].Attempt == r.attempts && taken[n].Crashes == r.crashes {
			taken[n].Last++
		} else {
			taken = append(taken, Delivery{Span{r.offset, r.offset}, r.attempts, r.crashes})
		}
	}
	return taken, count
}

func (w *Window) renew(r *record) {
	r.until = min(w.now+w.Rules.Lock.Milliseconds(), w.holdLimit(r))
	w.lockDeadline = min(w.lockDeadline, r.until)
}

func (w *Window) holdLimit(r *record) int64 {
	if w.Rules.MaxHold == 0 {
		return Never
	}
	return r.since + w.Rules.MaxHold.Milliseconds()
}

// Compacted finishes the ready records in s, which compaction has removed from the log.
func (w *Window) Compacted(s Span) {
	for i := range w.in[ready].between(w.within(s)) {
		w.finish(i)
	}
}

// The verdicts on a record, which are Kafka's acknowledge types.
const (
	Gap int8 = iota // the offset held no record
	Accept
	Release
	Reject
	Renew
)

// Ack has one verdict for all of its offsets, or one for each.
type Ack struct {
	Span
	Verdicts []int8
	Stage    queuemsg.Stage
	Failure  queuemsg.Failure // of those that are released or rejected
}

// CheckAcks checks the form of a request's acknowledgements, without looking at any window.
func CheckAcks(acks []Ack, mayRenew bool) error {
	previous := int64(-1)
	for _, a := range acks {
		if a.First <= previous || a.Last < a.First || a.Last == Never {
			return kafkaerr.New(kerr.InvalidRequest, "acknowledgements must ascend without overlap, and %d to %d does not", a.First, a.Last)
		}
		if n := int64(len(a.Verdicts)); n != 1 && n != a.Len() {
			return kafkaerr.New(kerr.InvalidRequest, "offsets %d to %d have %d acknowledgement types", a.First, a.Last, n)
		}
		for _, v := range a.Verdicts {
			if v < Gap || v > Renew || v == Renew && !mayRenew {
				return kafkaerr.New(kerr.InvalidRequest, "this request cannot carry acknowledgement type %d", v)
			}
		}
		if f := a.Failure; f.HasDelay && (f.Delay < 0 || f.Delay > queuemsg.MaxDelay) {
			return kafkaerr.New(kerr.InvalidRequest, "the delay of offsets %d to %d must be 0 to %d ms", a.First, a.Last, queuemsg.MaxDelay.Milliseconds())
		}
		previous = a.Last
	}
	return nil
}

// Acknowledge applies either all of acks or none. They must have passed CheckAcks.
func (w *Window) Acknowledge(owner Owner, acks []Ack) error {
	for _, a := range acks {
		var held int64
		for i := range w.in[locked].between(w.within(a.Span)) {
			if w.records[i].owner == owner {
				held++
			}
		}
		if held != a.Len() {
			return kafkaerr.New(kerr.InvalidRecordState, "the member holds %d of the offsets %d to %d: a lock has run out, or it never held one", held, a.First, a.Last)
		}
	}
	for _, a := range acks {
		from := w.search(a.First)
		for n := range int(a.Len()) {
			i := from + n
			switch r := &w.records[i]; a.Verdicts[min(n, len(a.Verdicts)-1)] {
			case Release:
				if a.Stage == queuemsg.Unstarted {
					w.refund(i)
				} else {
					r.crashes = 0 // the worker survived this record
					w.fail(i, a.Failure)
				}
			case Reject:
				w.giveUp(i, Cause{Rejected: true}, a.Failure.Error)
			case Renew:
				r.stage = a.Stage
				w.renew(r)
			default:
				w.finish(i)
			}
		}
	}
	return nil
}

// The errors of records whose locks were lost.
const (
	lostWorker = "the worker closed or lost its connection while it held the record"
	lostLock   = "the worker's lock on the record ran out"
	heldLong   = "the worker held the record for longer than " + queuemsg.MaxHold
)

// Abandon releases all that an owner holds.
func (w *Window) Abandon(owner Owner) {
	for i := range w.in[locked].between(0, len(w.records)) {
		if !w.Holds(owner) {
			return
		}
		if w.records[i].owner == owner {
			w.loseLock(i, lostWorker)
		}
	}
}

func (w *Window) expireLocks() {
	w.lockDeadline = Never
	for i := range w.in[locked].between(0, len(w.records)) {
		switch r := &w.records[i]; {
		case r.until > w.now:
			w.lockDeadline = min(w.lockDeadline, max(r.until, w.now+tick))
		case r.until >= w.holdLimit(r):
			w.loseLock(i, heldLong)
		default:
			w.loseLock(i, lostLock)
		}
	}
}

// maxCrashes is the highest limit on attempts.
const maxCrashes = 10_000

// loseLock ends a lock that has expired or whose owner has disconnected. Normally that costs the
// record an attempt. But any of the records that a worker held may have crashed it, so a Reporting
// owner's records are not charged until one crashes a worker while running alone. That record is
// then charged for all its crashes but the first, when it may not have started.
func (w *Window) loseLock(i int, why string) {
	r := &w.records[i]
	if r.owner&Reporting == 0 || !w.Rules.Level2 {
		w.fail(i, queuemsg.Failure{Error: why})
		return
	}
	if r.crashes == 0 || r.stage == queuemsg.Started || r.stage == queuemsg.StartedAlone {
		r.crashes = min(r.crashes+1, maxCrashes)
	}
	if r.stage == queuemsg.StartedAlone {
		r.attempts = max(r.attempts, int16(r.crashes)-1)
		w.fail(i, queuemsg.Failure{Error: why})
	} else {
		w.refund(i)
	}
}
