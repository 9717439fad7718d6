package relay

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/replication"
)

// maxParallelMarkers bounds the goroutines of one call.
const maxParallelMarkers = 256

type marking struct {
	Marker     batch.Marker      `json:"marker"`
	Partitions []state.Partition `json:"partitions"`
}

// WriteMarkers makes one call to each leader, all at once, and returns the
// partitions that may still lack the marker. Those of deleted topics need none.
func (r *Relay) WriteMarkers(ctx context.Context, m batch.Marker, partitions []state.Partition) (left []state.Partition) {
	byLeader := map[int32][]state.Partition{}
	for _, p := range partitions {
		if r.deleted(p) {
			continue
		}
		if leader, ok := r.Host.Leader(replication.GroupID(p.Group)); ok {
			byLeader[leader.Node] = append(byLeader[leader.Node], p)
		} else {
			left = append(left, p)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var (
		mu    sync.Mutex
		calls sync.WaitGroup
	)
	for node, led := range byLeader {
		calls.Go(func() {
			var failed []state.Partition
			if r.call(ctx, node, markService, marking{m, led}, &failed) != nil {
				failed = led
			}
			mu.Lock()
			defer mu.Unlock()
			left = append(left, failed...)
		})
	}
	calls.Wait()
	return left
}

// deleted is false for a partition that this broker has merely not heard of yet.
func (r *Relay) deleted(p state.Partition) bool {
	return r.Image().Issued(replication.GroupID(p.Group)) && !r.exists(p)
}

func (r *Relay) exists(p state.Partition) bool {
	found, err := r.Find(p.Topic, p.Index)
	return err == nil && found == p
}

// serveMark answers with the partitions that failed.
func (r *Relay) serveMark(ctx context.Context, _ int32, request []byte) ([]byte, error) {
	var asked marking
	if err := state.Decode(request, &asked); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var writes errgroup.Group
	writes.SetLimit(maxParallelMarkers)
	for i, p := range asked.Partitions {
		writes.Go(func() error {
			if r.mark(ctx, p, asked.Marker) {
				asked.Partitions[i] = state.Partition{}
			}
			return nil
		})
	}
	_ = writes.Wait()
	return state.Encode(slices.DeleteFunc(asked.Partitions, func(p state.Partition) bool { return p == state.Partition{} })), nil
}

func (r *Relay) mark(ctx context.Context, p state.Partition, m batch.Marker) (done bool) {
	if !r.exists(p) {
		return false
	}
	if p.Topic == controller.GroupsTopic {
		return r.EndOffsets(ctx, p.Index, m) == nil
	}
	// The lookup is by name, so the partition must exist both before and after it.
	replica, err := r.Replica(p.Topic, p.Index)
	return err == nil && r.exists(p) && replica.EndTransaction(ctx, m) == nil
}
