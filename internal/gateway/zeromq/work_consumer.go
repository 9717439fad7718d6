package zeromq

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/base/notify"
)

// A dealerConsumer is a dealer's member of the consumer group. It can put back the records that it
// has committed but not dealt.
type dealerConsumer struct {
	*consumer.Consumer

	mu   sync.Mutex
	gone []consumer.TopicPartition // since the last draw; others may have dealt from them
}

func joinGroup(ctx context.Context, cfg Config, topic, group string, timeout time.Duration) (h *dealerConsumer, err error) {
	h = new(dealerConsumer)
	h.Consumer, err = consumer.New(ctx, consumer.Config{
		Brokers: cfg.Brokers, Credentials: cfg.Credentials, ClientID: clientID, Topics: []string{topic}, Group: group,
		ManualCommit: true, MaxPollRecords: workBatch, Timeout: timeout, OnRevoked: h.left, OnLost: h.left,
	})
	return h, err
}

func (h *dealerConsumer) left(_ context.Context, _ *consumer.Consumer, partitions []consumer.TopicPartition) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.gone = append(h.gone, partitions...)
}

func (h *dealerConsumer) draw(ctx context.Context) ([]consumer.Record, error) {
	records, err := h.Poll(ctx)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.gone = nil
	return records, err
}

// commit covers what was drawn, except from partitions that are gone. A try that
// fails may have been stored, so it goes on through an outage until ctx ends, and
// reports each such failure.
func (h *dealerConsumer) commit(ctx context.Context, report func(error)) error {
	for {
		// An abandoned commit could reach the group after the one that puts back.
		err := h.Commit(context.WithoutCancel(ctx))
		deleted := errors.Is(err, kerr.UnknownTopicID) || errors.Is(err, kerr.UnknownTopicOrPartition)
		if !outage(err) || deleted {
			return err
		}
		if report(err); !notify.Sleep(ctx, errorPause, nil) {
			return err
		}
	}
}

// split sorts drawn records by whether their partition has been ours ever since.
func (h *dealerConsumer) split(records []consumer.Record) (ours, gone []consumer.Record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.gone) == 0 {
		return records, nil
	}
	for _, r := range records {
		if slices.Contains(h.gone, partitionOf(r)) {
			gone = append(gone, r)
		} else {
			ours = append(ours, r)
		}
	}
	return ours, gone
}

func partitionOf(r consumer.Record) consumer.TopicPartition {
	return consumer.TopicPartition{Topic: r.Topic, Partition: r.Partition}
}

// putBack moves the group back to the first of the records in each partition. It
// returns those for which that may have failed.
func (h *dealerConsumer) putBack(ctx context.Context, records []consumer.Record) (doubted []consumer.Record, err error) {
	if len(records) == 0 {
		return nil, nil
	}
	var moved []consumer.TopicPartition
	for _, r := range records {
		tp := partitionOf(r)
		if slices.Contains(moved, tp) {
			continue
		}
		moved = append(moved, tp)
		if err := h.Seek(ctx, consumer.AtOffset(r.Offset), tp); err != nil && !errors.Is(err, consumer.ErrNotAssigned) {
			return records, err
		}
	}
	if err := h.Commit(ctx); err != nil {
		return records, err
	}
	_, doubted = h.split(records)
	return doubted, nil
}
