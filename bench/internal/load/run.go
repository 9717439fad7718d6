package load

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// Hooks tie a run to its surroundings. Any may be nil.
type Hooks struct {
	// Progress is told the share of the run's time that has passed, from 0 to 1.
	Progress func(done float64)
	// Watch is called as the measured part begins, and what it returns as it ends.
	Watch func() func() Usage
	// AwaitIdle waits until the system has finished with what it was sent.
	AwaitIdle func(context.Context)
}

const (
	progressInterval = 100 * time.Millisecond
	tearDownTimeout  = 20 * time.Second
)

type run struct {
	spec      Spec
	hooks     Hooks
	topic     Topic
	payloads  payloads
	keys      keys
	start     time.Time
	streams   []stream
	unordered bool // the pattern promises no order
	outcome   Outcome
	connects  []time.Duration
}

// Run runs a load on a new topic, which it deletes however the run ends. Faulty
// records are no error: they are in the outcome.
func Run(ctx context.Context, system System, spec Spec, hooks Hooks) (_ *Outcome, err error) {
	pattern, ok := patterns[spec.Pattern]
	if !ok {
		return nil, fmt.Errorf("there is no pattern %q", spec.Pattern)
	}
	opening := time.Now()
	topic, err := system.Open(ctx, &spec)
	if err != nil {
		return nil, err
	}
	created := time.Since(opening)
	defer func() { err = errors.Join(err, Discard(ctx, topic)) }()

	r := &run{spec: spec, hooks: hooks, topic: topic, payloads: newPayloads(spec), start: time.Now(), unordered: !spec.Ordered()}
	r.streams, r.keys = make([]stream, spec.Producers*spec.Partitions), keys{spec.Keys, spec.Partitions}
	err = alongside(ctx, r.reportProgress, func(ctx context.Context) error { return pattern(ctx, r) })
	if err != nil {
		return nil, err
	}
	r.outcome.Spec, r.outcome.Audited = spec, true
	if !spec.ZeroMQ() {
		r.outcome.CreateMS = created.Seconds() * 1e3
	}
	for _, took := range r.connects {
		r.outcome.ConnectMS += took.Seconds() * 1e3 / float64(len(r.connects))
	}
	return &r.outcome, nil
}

// Discard deletes a topic even if ctx has ended.
func Discard(ctx context.Context, topic Topic) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tearDownTimeout)
	defer cancel()
	return topic.Delete(ctx)
}

func (r *run) elapsed() time.Duration { return time.Since(r.start) }

func (r *run) reportProgress(ctx context.Context) error {
	for r.hooks.Progress != nil && notify.Sleep(ctx, progressInterval, nil) {
		r.hooks.Progress(min(r.elapsed().Seconds()/(r.spec.Warmup+r.spec.Duration).Seconds(), 1))
	}
	return nil
}

// watch begins the measured part.
func (r *run) watch() (end func()) {
	if r.hooks.Watch == nil {
		return func() {}
	}
	usage := r.hooks.Watch()
	return func() { r.outcome.Usage = usage() }
}

// connect times the making of one client.
func connect[T any](r *run, dial func() (T, error)) (T, error) {
	began := time.Now()
	client, err := dial()
	r.connects = append(r.connects, time.Since(began))
	return client, err
}

// alongside runs background for as long as main takes. An error in either ends both.
func alongside(ctx context.Context, background, main func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	running, stop := context.WithCancel(ctx)
	defer stop()
	group.Go(func() error { return background(running) })
	group.Go(func() error {
		defer stop()
		return main(ctx)
	})
	return group.Wait()
}

// each runs do for all items at once.
func each[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, item := range items {
		group.Go(func() error { return do(ctx, item) })
	}
	return group.Wait()
}
