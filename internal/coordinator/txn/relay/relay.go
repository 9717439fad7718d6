// Package relay carries a transaction's messages between brokers: a partition's
// leader asks the coordinator to confirm a write, and the coordinator has the
// leaders write markers.
package relay

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/coordinator/txn"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/replication"
)

// callTimeout outlasts an election, and the coordinator's wait for markers.
const callTimeout = 3 * time.Second

var confirmRPC = rpc.Method[txn.Claim, confirmation]{
	Name: "txn.confirm", Encode: state.Encode, Decode: state.Decode, Timeout: callTimeout,
	Envelope: func(c *confirmation, status *rpc.Status) any {
		return &struct {
			*confirmation
			*rpc.Status
		}{c, status}
	},
}

type confirmation struct {
	Began int64 `json:"began,omitempty"`
}

// Relay sends and answers one broker's transaction calls. All its exported fields are required.
type Relay struct {
	Host        *replication.Host
	Image       func() *controller.Image
	Coordinator *txn.Coordinator
	// Replica returns the local replica of a partition.
	Replica func(topic string, index int32) (*partition.Partition, error)
	// EndOffsets commits a marker in a shard of the groups that this broker leads.
	EndOffsets func(ctx context.Context, shard int32, m batch.Marker) error

	electionTimeout time.Duration // replaces the constant, in tests
}

// Serve starts to answer other brokers, and this one.
func (r *Relay) Serve() {
	confirmRPC.Handle(r.Host, func(ctx context.Context, claim txn.Claim) (confirmation, error) {
		began, err := r.Coordinator.Confirm(ctx, claim)
		return confirmation{began}, err
	})
	markRPC.Handle(r.Host, r.serveMark)
	abortRPC.Handle(r.Host, r.serveAbort)
}

// Find looks a partition up in the cluster metadata, for a transaction to include.
func (r *Relay) Find(topic string, index int32) (state.Partition, error) {
	t, ok := r.Image().Topic(topic)
	if !ok || index < 0 || int(index) >= len(t.Partitions) {
		return state.Partition{}, kafkaerr.New(kerr.UnknownTopicOrPartition, "there is no partition %d of a topic %q", index, topic)
	}
	return state.Partition{Topic: t.Name, Index: index, Group: uint64(t.Partitions[index].Group)}, nil
}

// Confirm calls Coordinator.Confirm on the id's coordinator. Its errors are valid in a Produce
// response: a fenced producer gets INVALID_PRODUCER_EPOCH, and every temporary failure is
// COORDINATOR_LOAD_IN_PROGRESS.
func (r *Relay) Confirm(ctx context.Context, claim txn.Claim) (began int64, err error) {
	shard, err := r.Coordinator.Shard(claim.ID)
	if err != nil {
		return 0, err
	}
	home, err := r.Find(controller.TransactionsTopic, shard)
	if err != nil {
		return 0, err
	}
	confirmed, err := confirmRPC.CallLeader(ctx, r.Host, replication.GroupID(home.Group), claim)
	switch {
	case errors.Is(err, kerr.ProducerFenced):
		return 0, kafkaerr.New(kerr.InvalidProducerEpoch, "%v", err)
	case errors.Is(err, rpc.ErrNoAnswer):
		return 0, kafkaerr.New(kerr.CoordinatorLoadInProgress, "the transaction's coordinator did not confirm the write: %v", err)
	}
	return confirmed.Began, err
}
