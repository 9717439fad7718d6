package gateway

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/raftwood/raftwood/consumer"
)

const (
	// workGroupPrefix and a topic name the group that keeps a dealer's position.
	workGroupPrefix = "zmq-work."

	// workBatch is how many records one commit covers, and so a crash can lose.
	workBatch = 1000

	troublePause = time.Second
)

// A dealer gives each record of a topic to one PULL peer. It commits a record
// before it sends it, so none arrives twice, whatever fails.
//
// It is in the group only while it has workers, so that other gateways get the
// partitions meanwhile.
type dealer struct {
	*workers
	g       *Gateway
	stop    context.CancelFunc
	running sync.WaitGroup
}

func startDealer(g *Gateway, topic string) *dealer {
	life, stop := context.WithCancel(context.Background())
	d := &dealer{workers: newWorkers(g.tally, topic), g: g, stop: stop}
	d.running.Go(func() {
		for life.Err() == nil {
			staffed, release := d.await(life)
			if staffed.Err() == nil {
				if err := d.deal(staffed); err != nil && !errors.Is(err, context.Canceled) {
					d.report(err)
					pause(life, troublePause)
				}
			}
			release()
		}
	})
	return d
}

func (d *dealer) report(err error) {
	d.g.tally.unreadable.add(1, "endpoint", "work", "topic", d.topic, "cause", err)
}

// deal reads and hands out records until ctx ends.
func (d *dealer) deal(ctx context.Context) error {
	h := &hand{}
	var err error
	h.Consumer, err = consumer.New(ctx, consumer.Config{
		Brokers: d.g.cfg.Brokers, Credentials: d.g.cfg.Credentials, ClientID: clientID,
		Topics: []string{d.topic}, Group: workGroupPrefix + d.topic,
		ManualCommit: true, MaxPollRecords: workBatch, Timeout: clusterTimeout, OnRevoked: h.left, OnLost: h.left,
	})
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		records, err := h.draw(ctx)
		for err == nil && len(records) > 0 && d.give(ctx, newDelivery(d.topic, records[0].Key, records[0].Value)) {
			d.g.tally.dealt.Add(1)
			records = records[1:]
		}
		if err != nil && ctx.Err() == nil {
			d.report(err)
			pause(ctx, troublePause)
		}
		if err := h.putBack(context.WithoutCancel(ctx), records); err != nil {
			return errors.Join(err, h.Close())
		}
	}
	return h.Close()
}

func (d *dealer) drain(ctx context.Context) {
	d.halt()
	d.flush(ctx)
}

func (d *dealer) halt() {
	d.stop()
	d.running.Wait()
}

func (d *dealer) close() error {
	d.halt()
	d.abandon()
	return nil
}

// A hand is a group member that can return records it did not deal.
type hand struct {
	*consumer.Consumer

	mu   sync.Mutex
	gone []consumer.TopicPartition // since the last draw; others may have dealt from them
}

func (h *hand) left(_ context.Context, _ *consumer.Consumer, partitions []consumer.TopicPartition) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.gone = append(h.gone, partitions...)
}

// draw polls and commits. Records that come with an error are not to be sent.
func (h *hand) draw(ctx context.Context) ([]consumer.Record, error) {
	records, err := h.Poll(ctx)
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	h.gone = nil
	h.mu.Unlock()
	// An abandoned commit could reach the group after the one that puts back.
	return records, h.Commit(context.WithoutCancel(ctx))
}

// putBack moves the group back to the first of the records in each partition.
func (h *hand) putBack(ctx context.Context, records []consumer.Record) error {
	if len(records) == 0 {
		return nil
	}
	h.mu.Lock()
	settled := slices.Clone(h.gone)
	h.mu.Unlock()
	for _, r := range records {
		tp := consumer.TopicPartition{Topic: r.Topic, Partition: r.Partition}
		if slices.Contains(settled, tp) {
			continue
		}
		settled = append(settled, tp)
		if err := h.Seek(ctx, consumer.AtOffset(r.Offset), tp); err != nil && !errors.Is(err, consumer.ErrNotAssigned) {
			return err
		}
	}
	return h.Commit(ctx)
}
