package window

import "github.com/raftwood/raftwood/internal/kafka/queuemsg"

// refund undoes the attempt, and makes the record available again at once.
func (w *Window) refund(i int) {
	r := &w.records[i]
	if r.attempts--; r.offset < w.floor {
		w.lose(i)
		return
	}
	w.noteRetry(r, 0)
	w.schedule(i)
}

// fail ends an attempt that did not succeed: the record is retried or given up.
func (w *Window) fail(i int, f queuemsg.Failure) {
	switch r := &w.records[i]; {
	case r.offset < w.floor:
		w.lose(i)
	case r.attempts >= w.Rules.MaxAttempts:
		w.giveUp(i, Cause{}, f.Error)
	case w.expired(r):
		w.giveUp(i, Cause{Expired: true}, f.Error)
	default:
		if f.HasDelay {
			w.noteRetry(r, f.Delay.Milliseconds())
		} else {
			w.noteRetry(r, w.Rules.backoff(r.attempts))
		}
		if r.expires != 0 && w.Rules.Level2 {
			w.keepError(r.offset, []byte(f.Error))
		}
		w.schedule(i)
	}
}

func (w *Window) noteRetry(r *record, wait int64) {
	r.until = 0 // so that retries without a wait merge into runs, and keep their place in the order
	if wait > 0 {
		r.until = w.now + wait
	}
	o := Outcome{Attempts: r.attempts, Due: r.until, Crashes: r.crashes}
	if w.Rules.Level2 {
		o.Expires = r.expires
	}
	w.note(Span{r.offset, r.offset}, o)
}

func (w *Window) lose(i int) {
	w.finish(i)
	w.change.Lost++
}

// giveUpLapsed gives up expired records at the pace at which their dead letters are stored and published.
func (w *Window) giveUpLapsed() {
	for w.count[lapsed] > 0 && w.Rules.Expire && w.letterBytes < expiryLetterBytes && len(w.full) == 0 {
		i := w.in[lapsed].next(0)
		w.giveUp(i, Cause{Expired: true}, string(w.errors[w.records[i].offset]))
	}
}

func (w *Window) giveUp(i int, cause Cause, lastError string) {
	w.finish(i)
	w.change.Dead++
	if to := w.Rules.DeadLetters; to.Topic != "" {
		l := DeadLetter{Offset: w.records[i].offset, Attempts: w.records[i].attempts, Cause: cause, To: to}
		if w.Rules.Level2 {
			l.Error = []byte(lastError)
		}
		w.change.Letters = append(w.change.Letters, l)
		w.change.bytes += bytesOf(l)
		w.letterBytes += bytesOf(l)
	}
}

func (w *Window) finish(i int) {
	offset := w.records[i].offset
	w.note(Span{offset, offset}, Outcome{Done: true})
	w.retire(i)
}

// retire follows the note that a record is Done.
func (w *Window) retire(i int) {
	r := &w.records[i]
	if len(w.errors) > 0 {
		w.keepError(r.offset, nil)
	}
	if r.key == 0 {
		w.move(i, finished)
	} else {
		w.move(i, leaving)
		w.change.leaving = append(w.change.leaving, r.offset)
	}
}
