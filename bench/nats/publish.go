package main

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"

	"github.com/raftwood/raftwood/bench/internal/load"
)

const (
	fastFlow        = 1000
	fastOutstanding = 2
	asyncPending    = 2000
)

// publishers are the clients that a spec can name. Each publishes one stream's bursts until their channel closes.
var publishers = map[string]func(*publisher, context.Context){"fast": (*publisher).fast, "async": (*publisher).async}

type publisher struct {
	js      jetstream.JetStream
	subject string
	size    int
	bursts  chan *load.Burst
	open    []openBurst // oldest first
}

type openBurst struct {
	*load.Burst
	unanswered int
}

type sender struct {
	links
	publishers []*publisher
	stop       context.CancelFunc
	running    sync.WaitGroup
}

func (t *streams) Sender(ctx context.Context) (load.Sender, error) {
	l, err := t.dial()
	if err != nil {
		return nil, err
	}
	s := &sender{links: l}
	ctx, s.stop = context.WithCancel(ctx)
	for i, name := range t.names {
		p := &publisher{js: l[t.leaders[i]], subject: name, size: t.spec.Size, bursts: make(chan *load.Burst, 1024)}
		s.publishers = append(s.publishers, p)
		s.running.Go(func() { publishers[t.spec.Client](p, ctx) })
	}
	return s, nil
}

func (s *sender) Send(b *load.Burst) { s.publishers[b.Partition].bursts <- b }

func (s *sender) Close() {
	s.stop()
	s.links.Close()
	for _, p := range s.publishers {
		close(p.bursts)
	}
	s.running.Wait()
}

// answer gives the result of the n oldest open records.
func (p *publisher) answer(n int, err error) {
	for n > 0 {
		oldest := &p.open[0]
		some := min(n, oldest.unanswered)
		oldest.Answer(some, err)
		if n, oldest.unanswered = n-some, oldest.unanswered-some; oldest.unanswered == 0 {
			p.open = p.open[1:]
		}
	}
}

// fast uses fast batch publishing. A batch lasts for as long as bursts are waiting.
func (p *publisher) fast(ctx context.Context) {
	value := make([]byte, p.size)
	for b := range p.bursts {
		batch, err := jetstreamext.NewFastPublisher(p.js, jetstreamext.FastPublishFlowControl{
			Flow: fastFlow, MaxOutstandingAcks: fastOutstanding, AckTimeout: timeout,
		})
		total, answered := 0, 0
		for ; b != nil; b = p.waiting() {
			count := b.Count
			p.open, total = append(p.open, openBurst{b, count}), total+count
			for i := 0; i < count && err == nil; i++ {
				b.Fill(i, value)
				var ack *jetstreamext.FastPubAck
				if ack, err = batch.Add(p.subject, value); err == nil && int(ack.AckSequence) > answered {
					p.answer(int(ack.AckSequence)-answered, nil)
					answered = int(ack.AckSequence)
				}
			}
			if err != nil {
				break
			}
		}
		if err == nil {
			var ack *jetstreamext.BatchAck
			if ack, err = batch.Close(ctx); err == nil && int(ack.BatchSize) != total {
				err = fmt.Errorf("a batch of %d was cut to %d", total, ack.BatchSize)
			}
		}
		p.answer(total-answered, err)
	}
}

func (p *publisher) waiting() *load.Burst {
	select {
	case b := <-p.bursts:
		return b
	default:
		return nil
	}
}

// async has an acknowledgement for every message.
func (p *publisher) async(ctx context.Context) {
	type pending struct {
		burst  *load.Burst
		future jetstream.PubAckFuture
		err    error
	}
	queue := make(chan pending, asyncPending)
	var answering sync.WaitGroup
	answering.Go(func() {
		for m := range queue {
			if m.err == nil {
				select {
				case <-m.future.Ok():
				case m.err = <-m.future.Err():
				case <-ctx.Done():
				}
			}
			m.burst.Answer(1, cmp.Or(m.err, ctx.Err()))
		}
	})
	for b := range p.bursts {
		values := make([]byte, b.Count*p.size) // the client keeps each until it is answered
		for i := range b.Count {
			value := values[i*p.size:][:p.size]
			b.Fill(i, value)
			future, err := p.js.PublishAsync(p.subject, value)
			queue <- pending{b, future, err}
		}
	}
	close(queue)
	answering.Wait()
}
