package group

import (
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/group/store"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// shard is this broker's replica of one shard, as a replication.StateMachine.
// None of its calls takes a tenure's lock, so a tenure may propose under it.
type shard struct {
	coordinator *Coordinator
	index       int32
	logger      *slog.Logger
	store       store.Store
	tenure      atomic.Pointer[tenure] // nil unless this replica leads
	applied     atomic.Int64           // the total weight of the entries applied
}

func (s *shard) Restore(state []byte) error { return s.store.Restore(state) }
func (s *shard) Freeze() func() []byte      { return s.store.Freeze() }

func (s *shard) Apply(e log.Entry) any {
	if err := s.store.Apply(e.Data); err != nil {
		return fmt.Errorf("%w: %w", replication.ErrUnknownEntry, err)
	}
	s.applied.Add(weight(e.Data))
	return nil
}

func (s *shard) Lead(lead *replication.LeaderSession) {
	c := s.coordinator
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return
	}
	t := newTenure(s, lead)
	s.tenure.Store(t)
	c.tenures.Go(func() { s.serve(t) })
}

// serve runs a Lead's tenures. There is only one, unless the Lead outlives a
// refused write: membership is then ahead of the store, and starts again from it.
func (s *shard) serve(t *tenure) {
	for {
		t.run()
		if !t.outlived() {
			s.tenure.CompareAndSwap(t, nil)
			return
		}
		next := newTenure(s, t.lead)
		if !s.tenure.CompareAndSwap(t, next) {
			next.end()
			return
		}
		t = next
	}
}

// weight is what an entry counts for in the backlog.
func weight(data []byte) int64 { return int64(len(data)) + 256 }

// lock returns the shard's tenure, locked, if it is serving.
func (s *shard) lock() (*tenure, error) {
	t := s.tenure.Load()
	if t == nil {
		return nil, errNotCoordinator
	}
	t.mu.Lock()
	if t.ctx.Err() != nil || !t.lead.Serving() {
		t.mu.Unlock()
		return nil, errNotCoordinator
	}
	return t, nil
}

// checkMetadata fails while this broker's cluster metadata is older than what
// an earlier commit relied on. After it succeeds, a topic that was in the store
// before the call and is not in the metadata has certainly been deleted.
func (s *shard) checkMetadata() error {
	if needed := s.store.MetadataVersion(); s.coordinator.cfg.MetadataVersion() < needed {
		return kafkaerr.New(kerr.CoordinatorLoadInProgress, "the coordinator is catching up with the cluster's metadata")
	}
	return nil
}

func (s *shard) topicExists(topic store.Topic) bool {
	id, exists := s.coordinator.cfg.TopicID(topic.Name, 0)
	return exists && id == topic.ID
}
