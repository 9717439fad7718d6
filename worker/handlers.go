package worker

import (
	"context"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

type job struct {
	Record
	from    *session
	part    partition
	ctx     context.Context
	cancel  context.CancelFunc
	renewAt time.Time

	// A job with crashes may be what killed its workers, so it is a suspect.
	crashes queuemsg.Crashes
	stage   queuemsg.Stage // set only on a suspect
}

// narrowing is the factor by which each further crash lowers a suspect's concurrency limit.
const narrowing = 8

// concurrencyLimit returns how many handlers may run while j's does, its own included. One crash is
// no reason to slow down, since most have other causes. With each further crash the limit falls,
// until j runs alone and a crash can only be its fault.
func (w *worker) concurrencyLimit(j *job) int {
	most := w.Concurrency
	for crashes := j.crashes; crashes > 1 && most > 1; crashes-- {
		most = max(1, most/narrowing)
	}
	return most
}

// mayStart reports whether the first job that waits has room to run. It needs mu.
func (w *worker) mayStart() bool {
	if w.taking.Err() != nil || !w.hasNext() {
		return false
	}
	return w.busy < w.concurrencyLimit(w.waiting[0]) && (len(w.lowLimits) == 0 || w.busy < slices.Min(w.lowLimits))
}

// work runs one handler after another.
func (w *worker) work() {
	for j := w.next(); j != nil; j = w.next() {
		w.handle(j)
	}
}

// next returns nil once the worker has closed.
func (w *worker) next() *job {
	w.mu.Lock()
	defer w.mu.Unlock()
	for !w.mayStart() {
		if w.closed {
			return nil
		}
		w.arrived.Wait()
	}
	j := w.waiting[0]
	w.waiting[0], w.waiting = nil, w.waiting[1:]
	w.busy++
	concurrencyLimit := w.concurrencyLimit(j)
	if concurrencyLimit < w.Concurrency {
		w.lowLimits = append(w.lowLimits, concurrencyLimit)
	}
	if w.mayStart() { // those behind it may have waited only for it
		w.arrived.Signal()
	}
	if j.crashes > 0 && j.from.held[j] {
		// The broker must know before the handler can kill this process.
		if j.stage, j.renewAt = queuemsg.Started, (time.Time{}); concurrencyLimit == 1 {
			j.stage = queuemsg.StartedAlone
		}
		j.from.flush()
	}
	return j
}

// handle runs a job's handler, and answers for it however that ends.
func (w *worker) handle(j *job) {
	if j.ctx.Err() != nil {
		w.update(func() { w.giveBack(j); w.vacate(j) })
		return
	}
	if w.Timeout > 0 {
		w.handleInTime(j)
		return
	}
	began := time.Now()
	w.call(j.ctx, j, func(o outcome, exiting bool) {
		if exiting {
			defer w.handlers.Go(w.work)
		}
		w.finish(j, o, time.Since(began))
	})
}

func (w *worker) finish(j *job, o outcome, took time.Duration) {
	j.cancel()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answer(j, o)
	if most := w.Concurrency * int(aheadTime/max(took, aheadTime/maxAhead)); w.ahead < most {
		w.ahead++
	} else {
		w.ahead = max(most, w.ahead/2)
	}
	if w.handled++; w.handled == w.Limit {
		w.drain()
	}
	if j.stage == queuemsg.StartedAlone {
		j.from.flush() // or else the next handler's crash would be blamed on this job
	}
	w.vacate(j)
	w.wakeSessions()
}

// vacate frees the room that next gave to a job. It needs mu.
func (w *worker) vacate(j *job) {
	w.busy--
	if i := slices.Index(w.lowLimits, w.concurrencyLimit(j)); i >= 0 {
		w.lowLimits = slices.Delete(w.lowLimits, i, i+1)
	}
}

// giveBack ends a job that no handler has begun, which costs it no attempt. It needs mu.
func (w *worker) giveBack(j *job) {
	j.cancel()
	w.answer(j, unstarted)
	w.taken--
}

// giveBackWaiting needs mu.
func (w *worker) giveBackWaiting() {
	for _, j := range w.waiting {
		w.giveBack(j)
	}
	w.waiting = nil
	w.emptyLanes(0)
}

// answer ends a job. It needs mu.
func (w *worker) answer(j *job, o outcome) {
	if s := j.from; s.held[j] {
		delete(s.held, j)
		s.acks = append(s.acks, ack{j.part, j.Offset, o})
	}
}
