package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/local"
)

// queues is a topic: one quorum queue for each partition. A queue is led by the node that declares
// it, so the leaders are spread as evenly as a topic's.
type queues struct {
	cluster *cluster
	spec    load.Spec
	admin   []link // by partition
}

// A link is a connection to the leader of one queue.
type link struct {
	*amqp.Channel
	conn      *amqp.Connection
	queue     string
	partition int
}

func (c *cluster) connect(partition int, queue string) (link, error) {
	conn, err := amqp.Dial("amqp://guest:guest@" + c.addrs[partition%len(c.addrs)])
	if err != nil {
		return link{}, err
	}
	channel, err := conn.Channel()
	if err != nil {
		return link{}, errors.Join(err, conn.Close())
	}
	return link{channel, conn, queue, partition}, nil
}

func (c *cluster) Open(ctx context.Context, s *load.Spec) (load.Topic, error) {
	s.Client, s.Replicas = cmp.Or(s.Client, "amqp"), cmp.Or(s.Replicas, local.Nodes)
	switch {
	case s.Client != "amqp":
		return nil, fmt.Errorf("the client for RabbitMQ must be amqp, not %q", s.Client)
	case s.Pattern != load.Queue:
		return nil, fmt.Errorf("the RabbitMQ agent runs the %s pattern alone", load.Queue)
	case s.Acks != "all" || s.Compression != "none" || len(s.Settings) > 0:
		return nil, errors.New("the RabbitMQ agent takes only acks=all, no compression and no topic settings")
	}
	q, prefix := &queues{cluster: c, spec: *s}, rand.Text()
	for partition := range s.Partitions {
		l, err := c.connect(partition, fmt.Sprint(prefix, "-", partition))
		if err == nil {
			q.admin = append(q.admin, l)
			_, err = l.QueueDeclare(l.queue, true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum, "x-quorum-initial-group-size": s.Replicas})
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("declare a queue: %w", err), load.Discard(ctx, q))
		}
	}
	return q, nil
}

// Fence has nothing to wait for, since a receiver is subscribed once it is connected.
func (q *queues) Fence(context.Context) error { return nil }

// Ends gives no positions. It checks that no queue has a message left, which would be a duplicate.
func (q *queues) Ends(context.Context) ([]int64, error) {
	for _, l := range q.admin {
		state, err := l.QueueDeclarePassive(l.queue, true, false, false, false, nil)
		if err != nil {
			return nil, err
		}
		if state.Messages > 0 {
			return nil, fmt.Errorf("%d messages are left in queue %d", state.Messages, l.partition)
		}
	}
	return nil, nil
}

func (q *queues) Delete(context.Context) (err error) {
	for _, l := range q.admin {
		_, failed := l.QueueDelete(l.queue, false, false, false)
		err = errors.Join(err, failed, l.conn.Close())
	}
	return err
}
