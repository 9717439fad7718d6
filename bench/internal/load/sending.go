package load

import (
	"context"
	"time"
)

// A sending is the producers of a run.
type sending struct {
	run       *run
	producers []*producer
	from, to  time.Duration // the measured part: its start, and its planned end at a fixed rate
}

// withSenders connects the producers for use, and then enters their counts in the outcome.
func (r *run) withSenders(ctx context.Context, use func(*sending) error) error {
	s := &sending{run: r}
	defer func() {
		for _, p := range s.producers {
			p.sender.Close()
		}
	}()
	for id := range r.spec.Producers {
		sender, err := connect(r, func() (Sender, error) { return r.topic.Sender(ctx) })
		if err != nil {
			return err
		}
		s.producers = append(s.producers, &producer{run: r, id: id, sender: sender, turn: id % r.spec.Partitions, room: make(chan struct{}, 1)})
	}
	if err := use(s); err != nil {
		return err
	}
	for _, p := range s.producers {
		r.outcome.Faults.add(Faults{Failed: p.failures, Unsent: p.unsent})
		if p.firstErr != nil {
			r.outcome.FirstError = p.firstErr.Error()
		}
	}
	for i := range r.streams {
		r.outcome.Sent += int64(r.streams[i].sent.Load())
	}
	return nil
}

func (s *sending) send(ctx context.Context, ph *phase) error {
	return each(ctx, s.producers, func(ctx context.Context, p *producer) error { return p.send(ctx, ph) })
}

// flush waits until every send is answered.
func (s *sending) flush(ctx context.Context) error {
	return each(ctx, s.producers, func(ctx context.Context, p *producer) error { return p.await(ctx, 0) })
}

// measure sends the warm-up and the measured part, and returns once all is
// answered. Arrived waits until what was sent is where the pattern wants it.
func (s *sending) measure(ctx context.Context, arrived func(context.Context)) error {
	r, spec := s.run, s.run.spec
	warmup := newPhase(r.elapsed(), spec.Warmup, spec.Rate, spec.fit())
	if err := s.send(ctx, warmup); err != nil {
		return err
	}
	if spec.Rate == 0 {
		// The window is full, and its records would be worked off in measured time.
		if err := s.flush(ctx); err != nil {
			return err
		}
		arrived(ctx)
	}
	end := r.watch()
	defer end()
	if s.from = warmup.to; spec.Rate == 0 {
		s.from = r.elapsed()
	}
	measured := newPhase(s.from, spec.Duration, spec.Rate, spec.Most())
	measured.measured = true
	if s.to = s.from; spec.Rate > 0 {
		s.to = measured.to
	}
	if err := s.send(ctx, measured); err != nil {
		return err
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	var meters []*meter
	for _, p := range s.producers {
		meters = append(meters, &p.meter)
	}
	r.outcome.Send = flowOf(meters, s.from, s.to)
	arrived(ctx)
	return ctx.Err()
}
