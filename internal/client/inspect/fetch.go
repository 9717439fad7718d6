package inspect

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/tiermsg"
)

// loadBackoff paces the requests for records that a leader is reading from the object store. A request
// that waited instead would hold up the others on its connection.
var loadBackoff = notify.Backoff{Min: 2 * time.Millisecond, Max: 100 * time.Millisecond}

// Fetch asks a partition's leader for the batches from offset on, and does not wait
// for new ones. They stop at maxBytes, though the first always comes whole. With committed, they
// also stop where a transaction is open. If a quota keeps records back, the error is
// kerr.ThrottlingQuotaExceeded, so an answer without batches means that none are left.
func Fetch(ctx context.Context, cl *kgo.Client, topic kadm.TopicDetail, partition int32, offset int64, maxBytes int32, committed bool) (got *kmsg.FetchResponseTopicPartition, err error) {
	answered := loadBackoff.Until(ctx, func() bool {
		got, err = fetchOnce(ctx, cl, topic, partition, offset, maxBytes, committed)
		return err != nil || !tiermsg.Loading(got)
	})
	if !answered {
		return nil, fmt.Errorf("waiting for the object store: %w", ctx.Err())
	}
	return got, err
}

func fetchOnce(ctx context.Context, cl *kgo.Client, topic kadm.TopicDetail, partition int32, offset int64, maxBytes int32, committed bool) (*kmsg.FetchResponseTopicPartition, error) {
	leader := topic.Partitions[partition].Leader
	if leader < 0 {
		return nil, kerr.LeaderNotAvailable
	}
	want := kmsg.NewFetchRequestTopicPartition()
	want.Partition, want.FetchOffset, want.PartitionMaxBytes = partition, offset, maxBytes
	req := kmsg.NewPtrFetchRequest()
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic.Topic, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{want}}}
	if committed {
		req.IsolationLevel = 1
	}
	resp, err := req.RequestWith(ctx, cl.Broker(int(leader)))
	if err != nil {
		return nil, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return nil, cmp.Or(kerr.ErrorForCode(resp.ErrorCode), error(kerr.UnknownServerError))
	}
	got := &resp.Topics[0].Partitions[0]
	end := got.HighWatermark
	if committed {
		end = got.LastStableOffset
	}
	if got.ErrorCode == 0 && resp.ThrottleMillis > 0 && len(got.RecordBatches) == 0 && offset < end {
		return got, Refusal("the leader keeps the records back", kerr.ThrottlingQuotaExceeded, "this client is over its quota, consumer_byte_rate")
	}
	return got, kerr.ErrorForCode(got.ErrorCode)
}
