package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

type delayed struct {
	error
	delay time.Duration
}

func (d delayed) Unwrap() error { return d.error }

// RetryAfter marks an error whose record is to be tried again after d, instead of the queue's
// back-off. d is kept within 0 and 7 days. The failure counts as an attempt like any other, so after
// the last one the record is dead. It returns nil for nil.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return delayed{err, min(max(d, 0), queuemsg.MaxDelay)}
}

// ErrTimeout is the context.Cause of a handler's context that Config.Timeout has ended. It also
// matches what Config.OnError hears of a handler that runs on regardless.
var ErrTimeout = errors.New("the handler ran past its time limit")

var errPanic = errors.New("the handler panicked")

// grace is how long a handler has to return once its time is up.
const grace = time.Second

// outcome is what the broker is told about a record.
type outcome struct {
	verdict kgo.AckStatus
	stage   queuemsg.Stage
	failure queuemsg.Failure
}

var unstarted = outcome{verdict: kgo.AckRelease, stage: queuemsg.Unstarted}

func outcomeOf(err error) outcome {
	if err == nil {
		return outcome{verdict: kgo.AckAccept}
	}
	// Sprint survives an Error method that panics.
	o := outcome{verdict: kgo.AckRelease, failure: queuemsg.Failure{Error: queuemsg.ErrorText(fmt.Sprint(err))}}
	if _, hopeless := errors.AsType[permanent](err); hopeless {
		o.verdict = kgo.AckReject
	} else if d, ok := errors.AsType[delayed](err); ok {
		o.failure.Delay, o.failure.HasDelay = d.delay, true
	}
	return o
}

// call runs the handler, and gives done the outcome however that ends. exiting says that the
// handler has called runtime.Goexit, which nothing stops.
func (w *worker) call(ctx context.Context, j *job, done func(o outcome, exiting bool)) {
	var o outcome
	returned := false
	defer func() {
		if returned {
			done(o, false)
			return
		}
		cause := recover()
		err, ok := cause.(error)
		if cause == nil {
			err = errors.New("it called runtime.Goexit")
		} else if !ok {
			err = fmt.Errorf("%v", cause)
		}
		w.OnError(fmt.Errorf("%w at %s: %w\n%s", errPanic, j.place(), err, debug.Stack()))
		done(outcomeOf(fmt.Errorf("%w: %s", errPanic, fmt.Sprint(err))), cause == nil)
	}()
	err := w.handler(ctx, j.Record)
	if err != nil && w.Timeout > 0 && errors.Is(context.Cause(ctx), ErrTimeout) {
		err = fmt.Errorf("%w of %v: %w", ErrTimeout, w.Timeout, err)
	}
	o, returned = outcomeOf(err), true
}

func (j *job) place() string {
	return fmt.Sprintf("offset %d of %s-%d", j.Offset, j.Topic, j.Partition)
}

// handleInTime is handle under Config.Timeout. A goroutine cannot be stopped, so one that ignores
// its context keeps its place among the handlers, while its record fails without it.
func (w *worker) handleInTime(j *job) {
	ctx, cancel := context.WithTimeoutCause(j.ctx, w.Timeout, ErrTimeout)
	defer cancel()
	began, result := time.Now(), make(chan outcome, 1)
	go w.call(ctx, j, func(o outcome, _ bool) { result <- o })
	limit := time.NewTimer(max(w.Timeout, w.Timeout+grace)) // the sum may overflow
	defer limit.Stop()
	select {
	case o := <-result:
		w.finish(j, o, time.Since(began))
		return
	case <-limit.C:
	}

	err := fmt.Errorf("%w of %v, and ignored its context", ErrTimeout, w.Timeout)
	w.finish(j, outcomeOf(err), time.Since(began))
	w.update(func() {
		if w.overdue++; w.stuck() {
			w.giveBackWaiting()
		}
	})
	w.OnError(fmt.Errorf("at %s, %w; the worker has one handler fewer until it returns", j.place(), err))
	select {
	case <-result:
		w.update(func() { w.overdue-- })
	case <-w.handlerCtx.Done():
	}
}

// stuck reports whether every handler is past its time limit. It needs mu.
func (w *worker) stuck() bool { return w.overdue == w.Concurrency }
