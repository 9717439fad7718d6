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
	if w.count[ready] == 0 {
		return 0, false
	}
	for _, r := range w.records[w.search(max(from, w.readyFrom)):] {
		if r.phase == ready {
			if from <= w.readyFrom {
				w.readyFrom = r.offset
			}
			return r.offset, true
		}
	}
	return 0, false
}

// Acquire locks up to most of the ready records in s, lowest first.
func (w *Window) Acquire(owner Owner, s Span, most int) (taken []Delivery, count int) {
	most = min(most, w.FreeLocks())
	records := w.within(s)
	for i := 0; i < len(records) && count < most; i++ {
		r := &records[i]
		if r.phase != ready {
			continue
		}
		r.owner, r.until, r.stage = owner, w.now+w.Rules.Lock.Milliseconds(), 0
		r.attempts++
		w.move(r, locked)
		count++
		if n := len(taken) - 1; n >= 0 && taken[n].Last+1 == r.offset && taken[n].Attempt == r.attempts && taken[n].Crashes == r.crashes {
			taken[n].Last++
		} else {
			taken = append(taken, Delivery{Span{r.offset, r.offset}, r.attempts, r.crashes})
		}
	}
	return taken, count
}

// Compacted finishes the ready records in s, which compaction has removed from the log.
func (w *Window) Compacted(s Span) {
	records := w.within(s)
	for i := range records {
		if records[i].phase == ready {
			w.finish(&records[i])
		}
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
		previous = a.Last
	}
	return nil
}

// Acknowledge applies either all of acks or none. They must have passed CheckAcks.
func (w *Window) Acknowledge(owner Owner, acks []Ack) error {
	for _, a := range acks {
		var held int64
		for _, r := range w.within(a.Span) {
			if r.phase == locked && r.owner == owner {
				held++
			}
		}
		if held != a.Len() {
			return kafkaerr.New(kerr.InvalidRecordState, "the member holds %d of the offsets %d to %d: a lock has run out, or it never held one", held, a.First, a.Last)
		}
	}
	for _, a := range acks {
		records := w.within(a.Span)
		for i := range records {
			switch r := &records[i]; a.Verdicts[min(i, len(a.Verdicts)-1)] {
			case Release:
				if a.Stage == queuemsg.Unstarted {
					w.refund(r)
				} else {
					r.crashes = 0 // the worker survived this record
					w.fail(r)
				}
			case Reject:
				w.giveUp(r, Cause{Rejected: true})
			case Renew:
				r.until, r.stage = w.now+w.Rules.Lock.Milliseconds(), a.Stage
				w.deadline = min(w.deadline, r.until)
			default:
				w.finish(r)
			}
		}
	}
	return nil
}

// Abandon releases all that an owner holds.
func (w *Window) Abandon(owner Owner) {
	for i := 0; w.Holds(owner); i++ {
		if r := &w.records[i]; r.phase == locked && r.owner == owner {
			w.loseLock(r)
		}
	}
}

// maxCrashes is the highest limit on attempts.
const maxCrashes = 10_000

// loseLock ends a lock that has expired or whose owner has disconnected. Normally that costs the
// record an attempt. But any of the records that a worker held may have crashed it, so a Reporting
// owner's records are not charged until one crashes a worker while running alone. That record is
// then charged for all its crashes but the first, when it may not have started.
func (w *Window) loseLock(r *record) {
	if r.owner&Reporting == 0 || !w.Rules.CountCrashes {
		w.fail(r)
		return
	}
	if r.crashes == 0 || r.stage == queuemsg.Started || r.stage == queuemsg.StartedAlone {
		r.crashes = min(r.crashes+1, maxCrashes)
	}
	if r.stage == queuemsg.StartedAlone {
		r.attempts = max(r.attempts, int16(r.crashes)-1)
		w.fail(r)
	} else {
		w.refund(r)
	}
}

// refund undoes the attempt, and makes the record available again at once.
func (w *Window) refund(r *record) {
	if r.attempts--; r.offset < w.floor {
		w.lose(r)
	} else {
		w.retry(r, 0)
	}
}

// fail ends an attempt that did not succeed: the record is retried or given up.
func (w *Window) fail(r *record) {
	switch {
	case r.offset < w.floor:
		w.lose(r)
	case r.attempts >= w.Rules.MaxAttempts:
		w.giveUp(r, Cause{})
	default:
		w.retry(r, w.Rules.backoff(r.attempts))
	}
}

func (w *Window) retry(r *record, wait int64) {
	r.until = 0 // so that retries without a wait merge into runs
	if wait > 0 {
		r.until = w.now + wait
	}
	w.note(Span{r.offset, r.offset}, Outcome{Attempts: r.attempts, Due: r.until, Crashes: r.crashes})
	w.schedule(r)
}

func (w *Window) lose(r *record) {
	w.change.Lost++
	w.finish(r)
}

func (w *Window) giveUp(r *record, cause Cause) {
	w.change.Dead++
	if to := w.Rules.DeadLetters; to.Topic != "" {
		w.change.Letters = append(w.change.Letters, DeadLetter{Offset: r.offset, Attempts: r.attempts, Cause: cause, To: to})
	}
	w.finish(r)
}

func (w *Window) finish(r *record) {
	w.move(r, finished)
	w.note(Span{r.offset, r.offset}, Outcome{Done: true})
	if r.key != 0 {
		w.leaving = append(w.leaving, Entry{Offset: r.offset, Key: r.key})
	}
}
