package main

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/bench/internal/load"
)

const (
	// prefetch is as many as a partition of a share group lends out by default.
	prefetch = 2000
	ackEvery = prefetch / 4
)

type subscription struct {
	link
	deliveries <-chan amqp.Delivery
}

// A receiver is one worker. The workers take the queues in turn, and share them if there are too few.
type receiver struct{ subscriptions []subscription }

func (q *queues) Receiver(_ context.Context, _, member int) (load.Receiver, error) {
	r := &receiver{}
	for partition := member % len(q.admin); partition < len(q.admin); partition += q.spec.Consumers {
		if err := r.subscribe(q, partition); err != nil {
			r.Close()
			return nil, err
		}
	}
	return r, nil
}

func (r *receiver) subscribe(q *queues, partition int) (err error) {
	var s subscription
	if s.link, err = q.cluster.connect(partition, q.admin[partition].queue); err != nil {
		return err
	}
	if err = s.Qos(prefetch, 0, false); err == nil {
		s.deliveries, err = s.Consume(s.queue, "", false, false, false, false, nil)
	}
	r.subscriptions = append(r.subscriptions, s)
	return err
}

func (r *receiver) Receive(ctx context.Context, newTap func() *load.Tap) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, s := range r.subscriptions {
		group.Go(func() error { return s.receive(ctx, newTap()) })
	}
	return group.Wait()
}

// receive counts a message on arrival, since AMQP does not confirm an acknowledgement. That favours
// RabbitMQ, as does leaving the last messages of a run unacknowledged.
func (s subscription) receive(ctx context.Context, tap *load.Tap) error {
	for count := 1; ; count++ {
		select {
		case <-ctx.Done():
			return nil
		case d, open := <-s.deliveries:
			if !open {
				return errors.New("a consumer's channel has closed")
			}
			tap.Begin(s.partition)
			tap.Record(d.Body)
			tap.Done(0)
			if count%ackEvery == 0 {
				if err := d.Ack(true); err != nil {
					return err
				}
			}
		}
	}
}

func (r *receiver) Close() {
	for _, s := range r.subscriptions {
		_ = s.conn.Close() // the run is over
	}
}
