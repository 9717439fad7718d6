package queue

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/coordinator/shard"
)

// sweeper stands for a retention worker whose shards take long to answer.
type sweeper struct {
	*Manager
	asks    int
	failure error
}

func newSweeper(t *testing.T) *sweeper {
	s := &sweeper{Manager: NewManager(Config{})}
	t.Cleanup(s.Close)
	s.serving.Store(true)
	s.askHolds = func(context.Context, [16]byte) ([]store.Holds, error) {
		s.asks++
		time.Sleep(2 * holdsLifetime)
		return nil, s.failure
	}
	return s
}

// sweep returns how many partitions got an answer, and how often it asked.
func (s *sweeper) sweep(topics, partitions int) (answered, asks int) {
	s.asks = 0
	since := time.Now()
	for i := range topics * partitions {
		at := Partition{[16]byte{byte(i / partitions)}, int32(i % partitions)}
		r, _ := s.lockRetention(at)
		if s.refresh(context.Background(), at.Topic, r, since) {
			answered++
		}
		r.mu.Unlock()
	}
	return answered, s.asks
}

func TestASlowAnswerServesAllOfATopicsPartitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if answered, asks := newSweeper(t).sweep(1, 100); answered != 100 || asks != 1 {
			t.Errorf("%d partitions were answered, in %d asks", answered, asks)
		}
	})
}

// The same workers apply the limits on size, and free the followers' disks.
func TestAShardThatFailsIsNotAskedForEveryTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSweeper(t)
		s.failure = shard.ErrNotCoordinator
		if answered, asks := s.sweep(100, 2); answered != 0 || asks != 1 {
			t.Errorf("%d partitions were answered, in %d asks", answered, asks)
		}
		s.failure = nil
		time.Sleep(2 * holdsLifetime)
		if answered, _ := s.sweep(100, 2); answered != 200 {
			t.Errorf("%d partitions were answered once the shard was back", answered)
		}
	})
}
