package window

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafkaerr"
)

// Delivery is neighbouring records that are handed out for the same time.
type Delivery struct {
	Span
	Attempt int16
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
		r.owner, r.until = owner, w.now+w.Rules.Lock.Milliseconds()
		r.attempts++
		w.move(r, locked)
		count++
		if n := len(taken) - 1; n >= 0 && taken[n].Last+1 == r.offset && taken[n].Attempt == r.attempts {
			taken[n].Last++
		} else {
			taken = append(taken, Delivery{Span{r.offset, r.offset}, r.attempts})
		}
	}
	return taken, count
}

// Vanish finishes the ready records in s, which the log no longer has.
func (w *Window) Vanish(s Span) {
	records := w.within(s)
	for i := range records {
		if records[i].phase == ready {
			w.finish(&records[i])
		}
	}
}

// The verdicts on a record, numbered as in Kafka's protocol.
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
}

// CheckAcks finds the faults that do not depend on a window.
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

// Acknowledge carries out all of acks, which have passed CheckAcks, or none.
func (w *Window) Acknowledge(owner Owner, acks []Ack) error {
	for _, a := range acks {
		var held int64
		for _, r := range w.within(a.Span) {
			if r.phase == locked && r.owner == owner {
				held++
			}
		}
		if held != a.Len() {
			return kafkaerr.New(kerr.InvalidRecordState, "the member holds %d of the offsets %d to %d: a lock has run out, or was never its", held, a.First, a.Last)
		}
	}
	for _, a := range acks {
		records := w.within(a.Span)
		for i := range records {
			switch r := &records[i]; a.Verdicts[min(i, len(a.Verdicts)-1)] {
			case Release:
				w.fail(r)
			case Reject:
				w.bury(r, true)
			case Renew:
				r.until = w.now + w.Rules.Lock.Milliseconds()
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
			w.fail(r)
		}
	}
}

// fail ends an attempt.
func (w *Window) fail(r *record) {
	switch {
	case r.offset < w.floor:
		w.finish(r)
	case r.attempts >= w.Rules.MaxAttempts:
		w.bury(r, false)
	default:
		r.until = 0 // so that retries without a wait merge into runs
		if wait := w.Rules.backoff(r.attempts); wait > 0 {
			r.until = w.now + wait
		}
		w.note(Span{r.offset, r.offset}, Outcome{Attempts: r.attempts, Due: r.until})
		w.schedule(r)
	}
}

func (w *Window) bury(r *record, rejected bool) {
	w.change.Dead++
	if to := w.Rules.DeadLetters; to.Topic != "" {
		w.change.Letters = append(w.change.Letters, Letter{r.offset, r.attempts, rejected, to})
	}
	w.finish(r)
}

func (w *Window) finish(r *record) {
	w.move(r, finished)
	w.note(Span{r.offset, r.offset}, Outcome{Done: true})
	if r.key != 0 {
		w.leaving = append(w.leaving, r.key)
	}
}
