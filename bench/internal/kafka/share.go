package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/internal/client"
)

// errNotYet has a question asked again.
var errNotYet = errors.New("not yet")

// shared is a topic that a share group of the same name works off.
type shared struct{ *topic }

// startAtOldest keeps the records that are sent before a partition's first worker arrives.
func (q shared) startAtOldest(ctx context.Context) error {
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: q.name,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
	}}
	resp, err := req.RequestWith(ctx, q.client)
	for i := 0; err == nil && i < len(resp.Resources); i++ {
		err = kerr.ErrorForCode(resp.Resources[i].ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("set up a share group: %w", err)
	}
	return nil
}

func (q shared) await(ctx context.Context, what string, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	again := func(err error) bool {
		return errors.Is(err, errNotYet) || errors.Is(err, kerr.GroupIDNotFound) || client.Transient(err)
	}
	if err := client.Retry(ctx, again, func() error { return check(ctx) }); err != nil {
		return fmt.Errorf("wait for %s: %w", what, err)
	}
	return nil
}

// Fence waits until every worker has its partitions.
func (q shared) Fence(ctx context.Context) error {
	return q.await(ctx, "the workers to join", func(ctx context.Context) error {
		groups, err := q.admin.DescribeShareGroups(ctx, q.name)
		if err := errors.Join(err, groups.Error()); err != nil {
			return err
		}
		group, ready := groups[q.name], 0
		for _, m := range group.Members {
			if m.MemberEpoch == group.GroupEpoch && len(m.Assignment[q.name]) > 0 {
				ready++
			}
		}
		if ready < q.spec.Consumers || len(group.AssignedPartitions()[q.name]) < q.spec.Partitions {
			return errNotYet
		}
		return nil
	})
}

// Ends gives no positions. It waits until the brokers agree that no record is left in the queue.
func (q shared) Ends(ctx context.Context) ([]int64, error) {
	ends, err := q.topic.Ends(ctx)
	if err != nil {
		return nil, err
	}
	return nil, q.await(ctx, "the queue to be empty", func(ctx context.Context) error {
		groups, err := q.admin.DescribeShareGroupOffsets(ctx, q.name)
		if err := errors.Join(err, groups.Error()); err != nil {
			return err
		}
		for partition, end := range ends {
			// Kafka stores a start that trails the last acknowledgement, but counts that in the lag.
			at, found := groups[q.name].Offsets.Lookup(q.name, int32(partition))
			if end > 0 && (!found || at.StartOffset < end && at.Lag != 0) {
				return fmt.Errorf("%w: partition %d is done to offset %d of %d", errNotYet, partition, at.StartOffset, end)
			}
		}
		return nil
	})
}

// Delete removes the group too.
func (q shared) Delete(ctx context.Context) error {
	_, _ = q.admin.DeleteGroup(ctx, q.name) // it may never have formed
	return q.topic.Delete(ctx)
}

// A worker is franz-go's share consumer, with its defaults.
type worker struct {
	client *kgo.Client

	mu      sync.Mutex
	refused error // why an acknowledgement was
}

func (q shared) Receiver(ctx context.Context, _, _ int) (_ load.Receiver, err error) {
	w := &worker{}
	w.client, err = client.Connect(ctx, q.config, kgo.ShareGroup(q.name), kgo.ConsumeTopics(q.name),
		kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) {
			if err := results.Error(); err != nil {
				w.mu.Lock()
				defer w.mu.Unlock()
				w.refused = err
			}
		}))
	return w, err
}

// Receive counts a record only once the broker has confirmed that it is accepted.
func (w *worker) Receive(ctx context.Context, newTap func() *load.Tap) error {
	for tap := newTap(); ; {
		fetches := w.client.PollFetches(ctx)
		err := w.accept(ctx, fetches)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			tap.Begin(int(p.Partition))
			for _, record := range p.Records {
				tap.Keyed(record.Key, record.Value)
			}
			tap.Done(0)
		})
	}
}

func (w *worker) accept(ctx context.Context, fetches kgo.Fetches) error {
	for _, f := range fetches.Errors() {
		if !client.Transient(f.Err) {
			return fmt.Errorf("take from partition %d: %w", f.Partition, f.Err)
		}
	}
	w.client.MarkAcks(kgo.AckAccept)
	err := w.client.FlushAcks(ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err = errors.Join(err, w.refused); err != nil {
		return fmt.Errorf("acknowledge: %w", err)
	}
	return nil
}

func (w *worker) Close() { w.client.Close() }
