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
	"github.com/raftwood/raftwood/internal/coordinator/txn"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/replication"
)

const (
	confirmService = "txn.confirm"
	markService    = "txn.mark"

	// callTimeout outlasts an election, and the coordinator's wait for markers.
	callTimeout = 3 * time.Second
	retryPause  = 20 * time.Millisecond
)

// Relay is one broker's end. All its fields are required.
type Relay struct {
	Host        *replication.Host
	Image       func() *controller.Image
	Coordinator *txn.Coordinator
	// Replica returns the local replica of a partition.
	Replica func(topic string, index int32) (*partition.Partition, error)
	// EndOffsets commits a marker in a shard of the groups that this broker leads.
	EndOffsets func(ctx context.Context, shard int32, m batch.Marker) error
}

// Serve starts to answer other brokers, and this one.
func (r *Relay) Serve() {
	r.Host.Handle(confirmService, r.serveConfirm)
	r.Host.Handle(markService, r.serveMark)
}

// Find names a partition as it is now, for a transaction to include.
func (r *Relay) Find(topic string, index int32) (state.Partition, error) {
	t, ok := r.Image().Topic(topic)
	if !ok || index < 0 || int(index) >= len(t.Partitions) {
		return state.Partition{}, kafkaerr.New(kerr.UnknownTopicOrPartition, "there is no partition %d of a topic %q", index, topic)
	}
	return state.Partition{Topic: t.Name, Index: index, Group: uint64(t.Partitions[index].Group)}, nil
}

type confirmation struct {
	Began   int64   `json:"began,omitempty"`
	Code    int16   `json:"code,omitempty"`
	Message *string `json:"message,omitempty"`
}

// Confirm is Coordinator.Confirm, wherever the coordinator is. Its codes are
// those that a write may be answered with: a fenced producer gets
// INVALID_PRODUCER_EPOCH, and all that may pass is COORDINATOR_LOAD_IN_PROGRESS.
func (r *Relay) Confirm(ctx context.Context, claim txn.Claim) (began int64, err error) {
	shard, err := r.Coordinator.Shard(claim.ID)
	if err != nil {
		return 0, err
	}
	home, err := r.Find(controller.TransactionsTopic, shard)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for {
		began, err = r.askCoordinator(ctx, replication.GroupID(home.Group), claim)
		code, coded := errors.AsType[*kerr.Error](err)
		switch {
		case code == kerr.ProducerFenced:
			return 0, kafkaerr.New(kerr.InvalidProducerEpoch, "%v", err)
		case err == nil || coded && !code.Retriable && code != kerr.ConcurrentTransactions:
			return began, err
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return 0, kafkaerr.New(kerr.CoordinatorLoadInProgress, "the transaction's coordinator did not confirm the write: %v", err)
		}
	}
}

func (r *Relay) askCoordinator(ctx context.Context, shard replication.GroupID, claim txn.Claim) (int64, error) {
	leader, ok := r.Host.Leader(shard)
	if !ok {
		return 0, errors.New("it is being elected")
	}
	var c confirmation
	if err := r.call(ctx, leader.Node, confirmService, claim, &c); err != nil {
		return 0, err
	}
	if c.Code != 0 && c.Message != nil {
		return 0, kafkaerr.New(kerr.TypedErrorForCode(c.Code), "%s", *c.Message)
	}
	return c.Began, nil
}

func (r *Relay) serveConfirm(ctx context.Context, _ int32, request []byte) ([]byte, error) {
	var claim txn.Claim
	if err := state.Decode(request, &claim); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	began, err := r.Coordinator.Confirm(ctx, claim)
	return state.Encode(confirmation{began, kafkaerr.Code(err), kafkaerr.Message(err)}), nil
}

func (r *Relay) call(ctx context.Context, node int32, service string, request, reply any) error {
	data, err := r.Host.Call(ctx, node, service, state.Encode(request))
	if err != nil {
		return err
	}
	return state.Decode(data, reply)
}
