package load

import (
	"context"
	"fmt"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
)

const (
	drainInterval = 2 * time.Millisecond

	// drainTimeout is how long nothing may arrive before the rest counts as lost.
	drainTimeout = 15 * time.Second
)

// A reading is one pass over the topic by some groups, each of which must get every record.
type reading struct {
	run    *run
	audits []*audit
	began  time.Duration // once the consumers were connected
	gaveUp bool

	// Where records may be dropped, only a fence tells that no more will come.
	fencer   Fencer
	fenceErr error
}

// read consumes while during runs, and then until the topic is read to its end,
// where duplicates may lie. It enters the faults in the outcome.
func (r *run) read(ctx context.Context, groups int, during func(context.Context, *reading) error) (*reading, error) {
	g := &reading{run: r}
	var members []func(context.Context) error
	for group := range groups {
		a := newAudit(r)
		g.audits = append(g.audits, a)
		for member := range r.spec.Consumers {
			receiver, err := connect(r, func() (Receiver, error) { return r.topic.Receiver(ctx, group, member) })
			if err != nil {
				return nil, err
			}
			defer receiver.Close()
			members = append(members, func(ctx context.Context) error { return receiver.Receive(ctx, a.newTap) })
		}
	}
	g.began = r.elapsed()
	err := alongside(ctx, func(ctx context.Context) error {
		return each(ctx, members, func(ctx context.Context, receive func(context.Context) error) error { return receive(ctx) })
	}, func(ctx context.Context) error {
		if during != nil {
			if err := during(ctx, g); err != nil {
				return err
			}
		}
		return g.drain(ctx)
	})
	if err != nil {
		return nil, err
	}
	for _, a := range g.audits {
		if g.fencer != nil {
			r.outcome.Dropped += a.missing()
		} else {
			r.outcome.Faults.Lost += a.missing()
		}
		for _, t := range a.taps {
			r.outcome.Faults.add(t.faults)
		}
	}
	return g, nil
}

func (g *reading) sum(of func(*audit) int64) (n int64) {
	for _, a := range g.audits {
		n += of(a)
	}
	return n
}

// catchUp waits until every acknowledged record is back, or none comes any more.
func (g *reading) catchUp(ctx context.Context) {
	switch {
	case g.gaveUp:
	case g.fencer != nil:
		g.fenceErr = g.fencer.Fence(ctx)
		g.gaveUp = g.fenceErr != nil
	default:
		g.gaveUp = g.countDown(ctx, (*audit).missing) > 0
	}
}

func (g *reading) drain(ctx context.Context) error {
	if g.catchUp(ctx); g.fenceErr != nil {
		return g.fenceErr
	}
	lookup, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	ends, err := g.run.topic.Ends(lookup)
	if err != nil {
		return err
	}
	if unread := g.countDown(ctx, func(a *audit) int64 { return a.unread(ends) }); unread > 0 && ctx.Err() == nil {
		return fmt.Errorf("the last %d records could not be read within %v", unread, drainTimeout)
	}
	return ctx.Err()
}

// countDown waits until left gives 0 or stops falling, and returns its last value.
func (g *reading) countDown(ctx context.Context, left func(*audit) int64) int64 {
	timeout := drainTimeout
	if g.run.spec.Pattern == Delay {
		timeout += g.run.spec.Delay
	}
	last, since := g.sum(left), time.Now()
	for last > 0 && time.Since(since) < timeout && notify.Sleep(ctx, drainInterval, nil) {
		if now := g.sum(left); now < last {
			last, since = now, time.Now()
		}
	}
	return last
}

func (g *reading) flow(from, to time.Duration) Flow {
	var meters []*meter
	for _, a := range g.audits {
		for _, t := range a.taps {
			meters = append(meters, &t.meter)
		}
	}
	return flowOf(meters, from, to)
}
