// Package worker takes work from a queue: each record of some topics goes to one
// of any number of workers, and is acknowledged by itself.
//
// Delivery is at least once. A record comes again if its worker or its broker
// fails before the acknowledgement is stored, so handlers must bear repeats.
package worker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/notify"
)

// Record is a piece of work.
type Record struct {
	consumer.Record
	// Attempt counts from 1. One that a failover cut short is not counted.
	Attempt int
}

// Handler does the work. Returning nil accepts the record, a Permanent error
// makes it a dead letter, and any other error has it tried again.
//
// The record's lock is renewed for as long as the handler runs. ctx ends if the
// lock is lost all the same, or at the end of Config.DrainTimeout.
type Handler func(ctx context.Context, r Record) error

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Permanent marks an error that no retry would mend. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanent{err}
}

// Each handler has up to maxAhead records fetched ahead, to bridge the wait for
// an acknowledgement's sync, but no more than it gets through in aheadTime.
// Slow ones would gain nothing, and keep those records from idle workers.
const (
	maxAhead  = 4
	aheadTime = 100 * time.Millisecond
)

// worker speaks the protocol itself, over kgo's connections. kgo's own share
// consumer accepts all open records at each poll, so one slow handler would
// leave all the others without work.
type worker struct {
	Config
	client  *kgo.Client
	member  string
	handler Handler

	handlerCtx context.Context // the parent of each job's
	drain      context.CancelFunc
	stale      chan struct{} // says that a leader has moved
	running    sync.WaitGroup

	mu       sync.Mutex // guards the rest, and what sessions say it does
	arrived  sync.Cond
	sessions map[int32]*session // by broker
	waiting  []*job
	open     int // jobs that wait or run
	ahead    int // how many may wait
	taken    int // counts against Limit, as do fetches under way
	handled  int
	draining bool
	closed   bool
	denial   error // of a right, which ends Run
}

type job struct {
	Record
	from    *session
	part    partition
	ctx     context.Context
	cancel  context.CancelFunc
	renewAt time.Time
}

// Run hands records to handler until ctx ends. It then takes no more, finishes
// those it has, sends their acknowledgements and returns nil. It outlasts the
// failures of brokers, and returns an error only if it cannot start or the
// cluster refuses it.
func Run(ctx context.Context, cfg Config, handler Handler) error {
	if err := cfg.check(); err != nil {
		return err
	}
	cl, err := client.Connect(ctx, client.Config{Brokers: cfg.Brokers, ID: cfg.ClientID, Credentials: cfg.Credentials})
	if err == nil {
		defer cl.Close()
		err = client.PrepareQueue(ctx, cl, cfg.Queue, cfg.given())
	}
	if err == nil {
		w := &worker{
			Config: cfg.withDefaults(), client: cl, member: rand.Text(), handler: handler,
			stale: make(chan struct{}, 1), sessions: map[int32]*session{},
		}
		w.arrived.L = &w.mu
		err = w.run(ctx)
	} else if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return fmt.Errorf("queue %q: %w", cfg.Queue, err)
	}
	return nil
}

func (w *worker) run(ctx context.Context) (err error) {
	lasting := context.WithoutCancel(ctx)
	ctx, w.drain = context.WithCancel(ctx)
	defer w.drain()
	var abort context.CancelFunc
	w.handlerCtx, abort = context.WithCancel(lasting)
	defer abort()

	var others sync.WaitGroup
	for range w.Concurrency {
		others.Go(w.work)
	}
	membership, leave := context.WithCancel(lasting)
	others.Go(func() {
		err = w.belong(membership)
		w.drain()
	})

	<-ctx.Done()
	defer time.AfterFunc(w.DrainTimeout, abort).Stop()
	w.update(func() { w.draining = true })
	w.running.Wait()
	w.update(func() { w.closed = true })
	leave()
	others.Wait()
	return cmp.Or(err, w.denial)
}

// update makes a change that every goroutine must look at.
func (w *worker) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	w.arrived.Broadcast()
	w.wakeSessions()
}

func (w *worker) wakeSessions() {
	for _, s := range w.sessions {
		notify.Poke(s.wake)
	}
}

// room returns how many records a session may ask for. It needs mu.
func (w *worker) room() int {
	room := max(0, w.Concurrency+w.ahead-w.open)
	switch {
	case w.draining:
		return 0
	case w.Limit > 0:
		return max(0, min(room, w.Limit-w.taken))
	}
	return room
}

// work runs one handler after another.
func (w *worker) work() {
	for j := w.next(); j != nil; j = w.next() {
		if j.ctx.Err() != nil {
			w.update(func() { w.answer(j, kgo.AckRelease); w.taken-- })
			continue
		}
		began := time.Now()
		err := w.handler(j.ctx, j.Record)
		j.cancel()
		verdict := kgo.AckAccept
		if _, hopeless := errors.AsType[permanent](err); hopeless {
			verdict = kgo.AckReject
		} else if err != nil {
			verdict = kgo.AckRelease
		}
		w.finish(j, verdict, time.Since(began))
	}
}

// next returns nil once the worker has closed.
func (w *worker) next() *job {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.waiting) == 0 {
		if w.closed {
			return nil
		}
		w.arrived.Wait()
	}
	j := w.waiting[0]
	w.waiting[0], w.waiting = nil, w.waiting[1:]
	return j
}

// answer ends a job. It needs mu.
func (w *worker) answer(j *job, verdict kgo.AckStatus) {
	w.open--
	if s := j.from; s.held[j] {
		delete(s.held, j)
		s.acks = append(s.acks, ack{j.part, j.Offset, verdict})
	}
}

func (w *worker) finish(j *job, verdict kgo.AckStatus, took time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answer(j, verdict)
	if most := w.Concurrency * int(aheadTime/max(took, aheadTime/maxAhead)); w.ahead < most {
		w.ahead++
	} else {
		w.ahead = max(most, w.ahead/2)
	}
	if w.handled++; w.handled == w.Limit {
		w.drain()
	}
	w.wakeSessions()
}
