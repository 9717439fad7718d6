package zeromq

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/raftwood/raftwood/internal/client"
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
	const lastFetchByName = 12
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Fetch.Int16(), lastFetchByName)
	raw, err := client.Connect(ctx, cfg, kgo.MaxVersions(versions))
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

// partitionCount may create the topic, as a first write would.
func (c *cluster) partitionCount(ctx context.Context, topic string, create bool) (count int32, err error) {
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation = create
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	err = retry(ctx, func(ctx context.Context) error {
		resp, err := req.RequestWith(ctx, c.raw)
		if err != nil {
			return err
		}
		if len(resp.Topics) != 1 {
			return kerr.UnknownTopicOrPartition
		}
		count = int32(len(resp.Topics[0].Partitions))
		return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	})
	return count, err
}

// A place names a partition.
type place struct {
	topic     string
	partition int32
}

func (p place) String() string { return fmt.Sprintf("%s-%d", p.topic, p.partition) }

func (c *cluster) leader(ctx context.Context, at place) (*kgo.Broker, error) {
	topics, err := c.ListTopics(ctx, at.topic)
	if err != nil {
		return nil, err
	}
	detail := topics[at.topic]
	p, exists := detail.Partitions[at.partition]
	switch {
	case detail.Err != nil:
		return nil, detail.Err
	case !exists:
		return nil, kerr.UnknownTopicOrPartition
	case p.Leader < 0:
		return nil, kerr.LeaderNotAvailable
	}
	return c.raw.Broker(int(p.Leader)), nil
}

// What ListOffsets takes in place of a time.
const (
	atEnd    = -1
	atOldest = -2
)

const readCommitted = 1

// edge returns the offset atEnd or atOldest.
func (c *cluster) edge(ctx context.Context, at place, which int64) (offset int64, err error) {
	p := kmsg.NewListOffsetsRequestTopicPartition()
	p.Partition, p.Timestamp = at.partition, which
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = readCommitted
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: at.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}
	err = retry(ctx, func(ctx context.Context) error {
		leader, err := c.leader(ctx, at)
		if err != nil {
			return err
		}
		resp, err := req.RequestWith(ctx, leader)
		if err != nil {
			return err
		}
		if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
			return kerr.UnknownTopicOrPartition
		}
		offset = resp.Topics[0].Partitions[0].Offset
		return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	})
	return offset, err
}

// fetchBytes limits a fetch, though its first batch always comes whole.
const fetchBytes = 1 << 20

var decompressor = kgo.DefaultDecompressor()

// read returns committed records from offset on, and the offset to read next.
// That can advance with no records, over those of aborted transactions.
func (c *cluster) read(ctx context.Context, at place, offset int64) (records []*kgo.Record, next int64, err error) {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = at.partition, offset, fetchBytes
	req := kmsg.NewPtrFetchRequest()
	req.MaxBytes, req.IsolationLevel = fetchBytes, readCommitted
	req.Topics = []kmsg.FetchRequestTopic{{Topic: at.topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	opts := kgo.ProcessFetchPartitionOpts{Topic: at.topic, Partition: at.partition, Offset: offset, IsolationLevel: kgo.ReadCommitted()}
	err = retry(ctx, func(ctx context.Context) error {
		leader, err := c.leader(ctx, at)
		if err != nil {
			return err
		}
		resp, err := req.RequestWith(ctx, leader)
		if err != nil {
			return err
		}
		if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
			return kerr.UnknownTopicOrPartition
		}
		var fetched kgo.FetchPartition
		fetched, next = kgo.ProcessFetchPartition(opts, &resp.Topics[0].Partitions[0], decompressor, nil)
		records = fetched.Records
		return fetched.Err
	})
	return records, next, err
}
