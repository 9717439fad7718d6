package main

import (
	"context"
	"errors"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/raftwood/raftwood/bench/internal/load"
)

// maxUnconfirmed bounds one queue's messages that await their confirms.
const maxUnconfirmed = 1000

var errNotConfirmed = errors.New("the message was refused, or its connection closed")

type sender struct {
	links   []link
	bursts  []chan *load.Burst // by partition
	running sync.WaitGroup
}

func (q *queues) Sender(context.Context) (load.Sender, error) {
	s := &sender{}
	for _, queue := range q.admin {
		l, err := q.cluster.connect(queue.partition, queue.queue)
		if err == nil {
			s.links = append(s.links, l)
			err = l.Confirm(false)
		}
		if err != nil {
			s.Close()
			return nil, err
		}
		bursts := make(chan *load.Burst, 1024)
		s.bursts = append(s.bursts, bursts)
		s.running.Go(func() { l.publish(bursts, q.spec.Size) })
	}
	return s, nil
}

func (s *sender) Send(b *load.Burst) { s.bursts[b.Partition] <- b }

func (s *sender) Close() {
	for _, l := range s.links {
		_ = l.conn.Close() // it fails the open confirms, which nobody waits for any more
	}
	for _, bursts := range s.bursts {
		close(bursts)
	}
	s.running.Wait()
}

// publish sends bursts until their channel closes, and answers each record with its confirm.
func (l link) publish(bursts <-chan *load.Burst, size int) {
	type pending struct {
		burst   *load.Burst
		confirm *amqp.DeferredConfirmation
		err     error
	}
	unconfirmed := make(chan pending, maxUnconfirmed)
	var answering sync.WaitGroup
	answering.Go(func() {
		for m := range unconfirmed {
			if m.err == nil && !m.confirm.Wait() {
				m.err = errNotConfirmed
			}
			m.burst.Answer(1, m.err)
		}
	})
	value := make([]byte, size)
	for b := range bursts {
		for i := range b.Count {
			b.Fill(i, value)
			confirm, err := l.PublishWithDeferredConfirm("", l.queue, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: value})
			unconfirmed <- pending{b, confirm, err}
		}
	}
	close(unconfirmed)
	answering.Wait()
}
