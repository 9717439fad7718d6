package relay

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/replication"
)

const (
	// maxParallelMarkers bounds the goroutines of one call.
	maxParallelMarkers = 256
	// electionTimeout is how long one WriteMarkers waits for partitions without a leader.
	electionTimeout = time.Second
)

// markRPC returns the partitions that failed.
var markRPC = rpc.Method[marking, []state.Partition]{Name: "txn.mark", Encode: state.Encode, Decode: state.Decode, Timeout: callTimeout}

type marking struct {
	Marker     batch.Marker      `json:"marker"`
	Partitions []state.Partition `json:"partitions"`
}

// WriteMarkers writes a marker to some partitions, and returns those that may still lack
// it. Partitions of deleted topics need none. It makes one call to each leader, and marks
// a partition that has no leader as soon as it has elected one.
func (r *Relay) WriteMarkers(ctx context.Context, m batch.Marker, partitions []state.Partition) (left []state.Partition) {
	byLeader := map[int32][]state.Partition{}
	var leaderless []state.Partition
	for _, p := range partitions {
		if r.deleted(p) {
			continue
		}
		if leader, ok := r.Host.Leader(replication.GroupID(p.Group)); ok {
			byLeader[leader.Node] = append(byLeader[leader.Node], p)
		} else {
			leaderless = append(leaderless, p)
		}
	}
	var (
		mu    sync.Mutex
		calls errgroup.Group
	)
	fail := func(failed ...state.Partition) {
		mu.Lock()
		defer mu.Unlock()
		left = append(left, failed...)
	}
	send := func(node int32, led ...state.Partition) {
		failed, err := markRPC.Call(ctx, r.Host, node, marking{m, led})
		if err != nil {
			failed = led
		}
		fail(failed...)
	}
	calls.SetLimit(maxParallelMarkers)
	for node, led := range byLeader {
		calls.Go(func() error { send(node, led...); return nil })
	}
	elections, cancel := context.WithTimeout(ctx, cmp.Or(r.electionTimeout, electionTimeout))
	defer cancel()
	for _, p := range leaderless {
		calls.Go(func() error {
			if leader, err := r.Host.AwaitLeader(elections, replication.GroupID(p.Group), nil); err == nil {
				send(leader.Node, p)
			} else {
				fail(p)
			}
			return nil
		})
	}
	_ = calls.Wait() // none fails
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

func (r *Relay) serveMark(ctx context.Context, asked marking) (failed []state.Partition, _ error) {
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
	return slices.DeleteFunc(asked.Partitions, func(p state.Partition) bool { return p == state.Partition{} }), nil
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
