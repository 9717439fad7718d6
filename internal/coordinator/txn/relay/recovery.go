package relay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/coordinator/txn"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/replication"
)

// After the loss of a majority, a coordinator may have forgotten a transaction, or a partition
// may have lost its marker. Either would hold back the last stable offset for ever.
var (
	retireRPC  = rpc.Method[int32, rpc.None]{Name: "txn.retire", Encode: state.Encode, Decode: state.Decode}
	pendingRPC = rpc.Method[any, map[int32][]txn.PendingMarker]{Name: "txn.owed", Encode: state.Encode, Decode: state.Decode}
	orphansRPC = rpc.Method[[]int32, rpc.None]{Name: "txn.orphans", Encode: state.Encode, Decode: state.Decode}
)

// RetireProducers has the leader of a shard, whose Raft group is given, retire all its ids.
func RetireProducers(ctx context.Context, host *replication.Host, group replication.GroupID, shard int32) error {
	if _, err := retireRPC.TryLeader(ctx, host, group, shard); err != nil {
		return fmt.Errorf("shard %d of the transactions: %w", shard, err)
	}
	return nil
}

// AbortOrphans aborts the open transactions for which no coordinator will write a marker.
// brokers must list every broker in the cluster.
func AbortOrphans(ctx context.Context, host *replication.Host, brokers []int32) error {
	for _, broker := range brokers {
		if _, err := orphansRPC.Call(ctx, host, broker, brokers); err != nil {
			return fmt.Errorf("broker %d: %w", broker, err)
		}
	}
	return nil
}

// ServeRecovery starts to answer the calls of RetireProducers and AbortOrphans. staged is
// group.Coordinator.AbortMarkers.
func (r *Relay) ServeRecovery(staged func(shard int32) []batch.Marker, logger *slog.Logger) {
	retireRPC.Handle(r.Host, func(ctx context.Context, shard int32) (rpc.None, error) {
		return rpc.None{}, r.Coordinator.Retire(ctx, shard, len(r.Image().Removed())) // each recovery removes a broker
	})
	pendingRPC.Handle(r.Host, func(ctx context.Context, _ any) (map[int32][]txn.PendingMarker, error) {
		return r.Coordinator.PendingMarkers(ctx), nil
	})
	orphansRPC.Handle(r.Host, func(ctx context.Context, brokers []int32) (rpc.None, error) {
		return rpc.None{}, r.abortOrphans(ctx, brokers, staged, logger)
	})
}

// abortOrphans reads the replicas' open transactions before it asks the coordinators. If a
// transaction ends in between, its real marker has a later decision, so the abort marker written
// here has no effect.
func (r *Relay) abortOrphans(ctx context.Context, brokers []int32, staged func(shard int32) []batch.Marker, logger *slog.Logger) error {
	open := map[state.Partition][]batch.Marker{}
	for _, t := range r.Image().Topics() {
		for i, placed := range t.Partitions {
			p := state.Partition{Topic: t.Name, Index: int32(i), Group: uint64(placed.Group)}
			if !placed.Holds(r.Host.ID()) {
				continue
			}
			// After a restart, only a replica that has led is sure to have applied its log.
			if _, led := r.Host.Leader(placed.Group); !led {
				return fmt.Errorf("%s-%d has no leader yet", p.Topic, p.Index)
			} else if t.Name == controller.GroupsTopic {
				open[p] = staged(p.Index)
			} else if replica, err := r.Replica(p.Topic, p.Index); err == nil {
				open[p] = replica.AbortMarkers()
			}
		}
	}
	pending, err := r.pending(ctx, brokers)
	if err != nil {
		return err
	}
	for p, markers := range open {
		for _, m := range markers {
			if pending[txn.PendingMarker{Producer: m.ProducerID, Group: p.Group}] {
				continue
			}
			logger.Warn("aborting a transaction that no coordinator will end", "topic", p.Topic, "partition", p.Index, "producer", m.ProducerID)
			if len(r.WriteMarkers(ctx, m, []state.Partition{p})) > 0 {
				return fmt.Errorf("%s-%d has not taken a marker", p.Topic, p.Index)
			}
		}
	}
	return nil
}

func (r *Relay) pending(ctx context.Context, brokers []int32) (map[txn.PendingMarker]bool, error) {
	shards := map[int32][]txn.PendingMarker{}
	for _, broker := range brokers {
		led, err := pendingRPC.Call(ctx, r.Host, broker, nil)
		if err != nil {
			return nil, err
		}
		maps.Copy(shards, led)
	}
	if len(shards) < controller.TransactionsPartitions {
		return nil, errors.New("a shard of the transactions has no leader")
	}
	pending := map[txn.PendingMarker]bool{}
	for _, all := range shards {
		for _, one := range all {
			pending[one] = true
		}
	}
	return pending, nil
}
