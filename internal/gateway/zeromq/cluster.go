package zeromq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
)

// clusterTimeout limits a question to the cluster, with its retries.
const clusterTimeout = 10 * time.Second

// cluster asks what the SDK does not: about topics, and for single fetches and
// commits from outside a group. All peers share it, so nothing on it may wait
// for records.
type cluster struct {
	*kadm.Client
	raw *kgo.Client
}

func connect(ctx context.Context, cfg client.Config) (*cluster, error) {
	raw, err := client.Connect(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return &cluster{kadm.NewClient(raw), raw}, nil
}

// retry repeats try through elections and restarts.
func retry(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	return client.Retry(ctx, client.UntilKnown(client.Transient), func() error { return try(ctx) })
}

// outage reports whether err says only that the cluster cannot answer now.
func outage(err error) bool { return client.Transient(err) || errors.Is(err, context.DeadlineExceeded) }

// partitionCount waits through an outage for up to timeout. It may create the topic, as a
// first write would.
func (c *cluster) partitionCount(ctx context.Context, topic string, create bool, timeout time.Duration) (count int32, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = client.Retry(ctx, client.UntilKnown(outage), func() error {
		topics, err := client.DescribeTopics(ctx, c.raw, create, topic)
		if count = topics[topic].Partitions; err == nil && count == 0 {
			return fmt.Errorf("topic %q: %w", topic, kerr.UnknownTopicOrPartition)
		}
		return err
	})
	return count, err
}

// A place names a partition.
type place struct {
	topic     string
	partition int32
}

func (p place) String() string { return fmt.Sprintf("%s-%d", p.topic, p.partition) }

// describe returns the topic of a partition, and fails unless that partition exists.
func (c *cluster) describe(ctx context.Context, at place) (kadm.TopicDetail, error) {
	topics, err := c.ListTopics(ctx, at.topic)
	detail := topics[at.topic]
	if _, exists := detail.Partitions[at.partition]; !exists {
		return detail, cmp.Or(err, detail.Err, error(kerr.UnknownTopicOrPartition))
	}
	return detail, nil
}

// edge returns the offset at client.ListEnd or client.ListOldest.
func (c *cluster) edge(ctx context.Context, at place, which int64) (int64, error) {
	var offsets client.ByPartition[int64]
	err := retry(ctx, func(ctx context.Context) (err error) {
		// Offsets would wait for a partition that does not exist.
		if _, err = c.describe(ctx, at); err == nil {
			offsets, err = client.Logs{To: c.raw}.Offsets(ctx, which, map[string][]int32{at.topic: {at.partition}})
		}
		return err
	})
	return offsets[at.topic][at.partition], err
}

// fetchBytes limits a fetch, though its first batch always comes whole.
const fetchBytes = 1 << 20

var decompressor = kgo.DefaultDecompressor()

// read returns committed records from offset on, and the offset to read next.
// That can advance with no records, over those of aborted transactions.
func (c *cluster) read(ctx context.Context, at place, offset int64) (records []*kgo.Record, next int64, err error) {
	opts := kgo.ProcessFetchPartitionOpts{Topic: at.topic, Partition: at.partition, Offset: offset, IsolationLevel: kgo.ReadCommitted()}
	err = retry(ctx, func(ctx context.Context) error {
		topic, err := c.describe(ctx, at)
		if err != nil {
			return err
		}
		got, err := inspect.Fetch(ctx, c.raw, topic, at.partition, offset, fetchBytes, true)
		if err != nil && !errors.Is(err, kerr.ThrottlingQuotaExceeded) { // to the caller, a quota is a wait for records
			return err
		}
		var fetched kgo.FetchPartition
		fetched, next = kgo.ProcessFetchPartition(opts, got, decompressor, nil)
		records = fetched.Records
		return fetched.Err
	})
	return records, next, err
}
