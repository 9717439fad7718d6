package console

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/batch"
)

const (
	// maxFetches is how many responses all users hold at once. Each has
	// fetchBytes, or one batch if that is more.
	maxFetches = 8
	fetchBytes = 64 << 10

	// pageBytes is what one page may fetch before it is returned as it is.
	pageBytes = 256 << 20
)

// A source reads the committed records of a topic, for one page.
type source struct {
	client  *kgo.Client
	topic   kadm.TopicDetail
	fetches *semaphore.Weighted
	budget  atomic.Int64 // bytes
}

func (c *Console) newSource(as call, topic kadm.TopicDetail) *source {
	s := &source{client: as.client, topic: topic, fetches: c.fetches}
	s.budget.Store(pageBytes)
	return s
}

func (s *source) spent() bool { return s.budget.Load() <= 0 }

// fetch visits the records from one offset and below another that one response
// brings, until visit returns false. It returns the first offset not dealt with.
func (s *source) fetch(ctx context.Context, partition int32, from, below int64, visit func(batch.Record) bool) (next int64, err error) {
	if err := s.fetches.Acquire(ctx, 1); err != nil {
		return from, err
	}
	defer s.fetches.Release(1)
	got, err := s.request(ctx, partition, from)
	if err == nil && len(got.RecordBatches) == 0 { // only emptied offsets are left
		return below, nil
	} else if err == nil {
		s.budget.Add(-int64(len(got.RecordBatches)))
		next, err = client.EachCommitted(got, from, below, visit)
	}
	return next, inspect.Refusal(fmt.Sprintf("cannot read partition %d of topic %q", partition, s.topic.Topic), err, "")
}

func (s *source) request(ctx context.Context, partition int32, offset int64) (*kmsg.FetchResponseTopicPartition, error) {
	return inspect.Fetch(ctx, s.client, s.topic, partition, offset, fetchBytes, true)
}
