// Package worker takes work from a queue: each record of some topics goes to one
// of any number of workers, and is acknowledged by itself.
//
// Delivery is at least once. A record comes again if its worker or its broker
// fails before the acknowledgement is stored, so handlers must bear repeats.
package worker

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
)

// Record is a piece of work.
type Record struct {
	consumer.Record
	// Attempt counts from 1. One that a failover cut short is not counted, nor is
	// one that ended with its worker, until the record is shown to be the cause.
	Attempt int
}

// Handler does the work. Returning nil accepts the record, a Permanent error
// makes it a dead letter, and any other error has it tried again. So does a
// panic, whose stack goes to Config.OnError. RetryAfter chooses when. A dead
// letter has the text of the last error.
//
// The record's lock is renewed for as long as the handler runs. ctx ends if the
// lock is lost all the same, or at the end of Config.Timeout or Config.DrainTimeout.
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

	handlerCtx context.Context    // the parent of each job's
	taking     context.Context    // no handler starts after its end
	drain      context.CancelFunc // ends taking
	stale      chan struct{}      // says that a leader has moved
	running    sync.WaitGroup     // the sessions
	handlers   sync.WaitGroup

	mu        sync.Mutex         // guards the rest, and what sessions say it does
	arrived   sync.Cond          // a job may be able to start
	answered  sync.Cond          // a session has ended a turn
	sessions  map[int32]*session // by broker
	waiting   []*job
	lanes     *lanes // nil unless the queue ranks its topics
	busy      int    // jobs that run
	overdue   int    // handlers that run on after their jobs have timed out
	lowLimits []int  // the running jobs' concurrency limits that are below Concurrency
	ahead     int    // how many may wait
	taken     int    // counts against Limit, as do fetches under way
	handled   int
	draining  bool
	closed    bool
	denial    error // of a right, which ends Run
}

// Run hands records to handler until ctx ends. It then gives back those that no
// handler has begun, finishes the others, sends their acknowledgements and returns
// nil. It outlasts the failures of brokers, and returns an error only if it cannot
// start or the cluster refuses it.
func Run(ctx context.Context, cfg Config, handler Handler) error {
	if err := cfg.check(); err != nil {
		return err
	}
	declared, err := cfg.declaration()
	if err != nil {
		return fmt.Errorf("queue %q: %w", cfg.Queue, err)
	}
	cfg = cfg.withDefaults()
	reach := client.Config{Brokers: cfg.Brokers, ID: cfg.ClientID, Credentials: cfg.Credentials, Logger: cfg.Logger, Options: cfg.KafkaOptions}
	cl, err := client.Connect(ctx, reach)
	settings := &steward{Declaration: declared, client: cl, tell: cfg.OnError, told: map[string]string{}}
	if err == nil {
		defer cl.Close()
		err = settings.start(ctx)
	}
	if err == nil {
		w := &worker{
			Config: cfg, client: cl, member: settings.memberID(), handler: handler,
			stale: make(chan struct{}, 1), sessions: map[int32]*session{},
		}
		w.arrived.L, w.answered.L = &w.mu, &w.mu
		err = w.run(ctx, settings)
	} else if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return fmt.Errorf("queue %q: %w", cfg.Queue, err)
	}
	return nil
}

func (w *worker) run(ctx context.Context, settings *steward) (err error) {
	lasting := context.WithoutCancel(ctx)
	w.taking, w.drain = context.WithCancel(ctx)
	defer w.drain()
	var abort context.CancelFunc
	w.handlerCtx, abort = context.WithCancel(lasting)
	defer abort()

	for range w.Concurrency {
		w.handlers.Go(w.work)
	}
	var member sync.WaitGroup
	membership, leave := context.WithCancel(lasting)
	member.Go(func() {
		err = w.heartbeatLoop(membership)
		w.drain()
	})
	member.Go(func() { settings.run(w.taking) })

	<-w.taking.Done()
	defer time.AfterFunc(w.DrainTimeout, abort).Stop()
	w.update(func() {
		w.draining = true
		w.giveBackWaiting()
	})
	w.running.Wait()
	w.update(func() { w.closed = true })
	leave()
	member.Wait()
	w.handlers.Wait()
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

// room returns how many records a session may ask for, if the lanes are empty. It needs mu.
func (w *worker) room() int {
	room := max(0, w.Concurrency+w.ahead-w.busy-w.overdue-len(w.waiting))
	switch {
	case w.draining, w.stuck(), len(w.lowLimits) > 0: // other workers are quicker
		return 0
	case w.Limit > 0 && w.lanes != nil: // any lane may have to fill the Limit
		return max(0, min(room, w.Limit-w.handled-w.busy))
	case w.Limit > 0:
		return max(0, min(room, w.Limit-w.taken))
	}
	return room
}
