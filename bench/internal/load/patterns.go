package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// The names of the patterns.
const (
	Produce  = "produce"
	Consume  = "consume"
	EndToEnd = "end-to-end"
	FanOut   = "fan-out"
	Delay    = "delay"
	Failover = "failover"
	Queue    = "queue"
	ReqRep   = "req-rep"
	PubSub   = "pub-sub"
	PushPull = "push-pull"
	Pair     = "pair"
	Ingest   = "ingest"
	PushSub  = "push-log-sub"
)

// EchoPatterns are those of ZeroMQ itself.
var EchoPatterns = []string{ReqRep, PubSub, PushPull, Pair}

// A pattern puts the spec's load on the run's topic, and fills in the outcome.
var patterns = map[string]func(context.Context, *run) error{
	Produce:  produce,
	Consume:  consume,
	EndToEnd: endToEnd,
	FanOut:   endToEnd,
	Delay:    delay,
	Failover: failover,
	Queue:    fenced,
	ReqRep:   fenced,
	PubSub:   fenced,
	PushPull: fenced,
	Pair:     fenced,
	Ingest:   endToEnd,
	PushSub:  fenced,
}

// Patterns lists the names of the patterns.
func Patterns() []string { return slices.Sorted(maps.Keys(patterns)) }

// produce measures sending alone, and reads back afterwards.
func produce(ctx context.Context, r *run) error {
	err := r.withSenders(ctx, func(s *sending) error { return s.measure(ctx, func(context.Context) {}) })
	if err == nil {
		_, err = r.read(ctx, 1, nil)
	}
	return err
}

func endToEnd(ctx context.Context, r *run) error {
	return r.exchange(ctx, 0, func(ctx context.Context, s *sending, g *reading) error { return s.measure(ctx, g.catchUp) })
}

// fenced is end to end, once the receivers have confirmed that they are ready.
func fenced(ctx context.Context, r *run) error {
	fencer, ok := r.topic.(Fencer)
	if !ok {
		return fmt.Errorf("the system does not run the %s pattern", r.spec.Pattern)
	}
	return r.exchange(ctx, 0, func(ctx context.Context, s *sending, g *reading) error {
		if r.spec.Lossy() {
			g.fencer = fencer
		}
		if err := fencer.Fence(ctx); err != nil {
			return err
		}
		return s.measure(ctx, g.catchUp)
	})
}

// exchange has traffic send while every group reads. Records are expected lag after they were sent.
func (r *run) exchange(ctx context.Context, lag time.Duration, traffic func(context.Context, *sending, *reading) error) error {
	return r.withSenders(ctx, func(s *sending) error {
		g, err := r.read(ctx, r.spec.Groups, func(ctx context.Context, g *reading) error { return traffic(ctx, s, g) })
		if err == nil {
			r.outcome.Receive = g.flow(s.from+lag, s.to+lag)
		}
		return err
	})
}

// delay measures how late records come out. The system holds them back, and its
// receivers pass them to [Tap.Delayed].
func delay(ctx context.Context, r *run) error {
	return r.exchange(ctx, r.spec.Delay, func(ctx context.Context, s *sending, g *reading) error { return s.measure(ctx, g.catchUp) })
}

// failover kills a leader a third of the way through the measured part.
func failover(ctx context.Context, r *run) (err error) {
	killer, ok := r.topic.(Killer)
	if !ok {
		return errors.New("the failover pattern needs brokers that the agent started, so that it can kill one")
	}
	var restart func(context.Context) error
	defer func() {
		if restart != nil && ctx.Err() == nil {
			err = errors.Join(err, restart(ctx))
		}
	}()
	return r.exchange(ctx, 0, func(whole context.Context, s *sending, g *reading) error {
		err := alongside(whole, func(ctx context.Context) (err error) {
			if notify.Sleep(ctx, r.spec.Warmup+r.spec.Duration/3, nil) {
				restart, err = killer.KillLeader(whole)
			}
			return err
		}, func(ctx context.Context) error { return s.measure(ctx, g.catchUp) })
		if err != nil {
			return err
		}
		if restart == nil {
			return errors.New("the run was over before a leader was killed: raise count or max-bytes")
		}
		for _, p := range s.producers {
			r.outcome.OutageMS = max(r.outcome.OutageMS, p.outage.Seconds()*1e3)
		}
		return nil
	})
}

// defaultLogBytes is what consume reads if the spec sets no amount.
const defaultLogBytes = 256 << 20

// consume fills the topic, and measures reading it from the start, over and over.
func consume(ctx context.Context, r *run) error {
	const fillTimeout = 24 * time.Hour
	err := r.withSenders(ctx, func(s *sending) error {
		records := cmp.Or(r.spec.Most(), int64(defaultLogBytes/r.spec.Size))
		return cmp.Or(s.send(ctx, newPhase(r.elapsed(), fillTimeout, 0, records)), s.flush(ctx))
	})
	if err != nil {
		return err
	}
	if r.hooks.AwaitIdle != nil {
		r.hooks.AwaitIdle(ctx)
	}
	if _, err := r.reread(ctx, r.spec.Warmup); err != nil {
		return err
	}
	defer r.watch()()
	r.outcome.Receive, err = r.reread(ctx, r.spec.Duration)
	return err
}

// reread makes whole passes until length is over. Connecting does not count as reading.
func (r *run) reread(ctx context.Context, length time.Duration) (total Flow, err error) {
	for end := r.elapsed() + length; r.elapsed() < end && r.outcome.Err() == nil; {
		g, err := r.read(ctx, r.spec.Groups, nil)
		if err != nil {
			return total, err
		}
		last := g.began
		for _, a := range g.audits {
			total.Records += a.distinct.Load()
			last = max(last, time.Duration(a.lastRead.Load()))
		}
		total.Seconds += (last - g.began).Seconds()
	}
	return total, nil
}
