package relay

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/replication"
)

var abortRPC = rpc.Method[aborting, abortReply]{
	Name: "txn.abort", Encode: state.Encode, Decode: state.Decode, Timeout: callTimeout,
	Envelope: func(a *abortReply, status *rpc.Status) any {
		return &struct {
			*abortReply
			*rpc.Status
		}{a, status}
	},
}

type aborting struct {
	Shard     int32           `json:"shard"`
	Producer  state.Producer  `json:"producer"`
	Partition state.Partition `json:"partition"`
	Fence     bool            `json:"fence,omitempty"`
}

type abortReply struct {
	Held bool `json:"held,omitempty"`
}

var markerPoll = notify.Backoff{Min: time.Millisecond, Max: 50 * time.Millisecond}

func (r *Relay) serveAbort(ctx context.Context, a aborting) (abortReply, error) {
	held, err := r.Coordinator.Abort(ctx, a.Shard, a.Producer, a.Partition, a.Fence)
	return abortReply{held}, err
}

// Abort aborts the transaction that a producer has open in a partition that this broker leads, and
// returns once the partition has its marker.
//
// A marker in one partition alone would let the transaction commit in the others. So the coordinator
// that holds the transaction aborts all of it, and a marker is written here only if there is none.
func (r *Relay) Abort(ctx context.Context, from state.Producer, topic string, index int32) error {
	if err := kafkaerr.RequireLevel(r.Host.FeatureLevel(), formats.Level2, "aborting a transaction"); err != nil {
		return err
	}
	replica, err := r.Replica(topic, index)
	if err != nil {
		return err
	}
	p, err := r.Find(topic, index)
	if err != nil {
		return err
	}
	marker, err := abortMarker(replica, from.ID)
	switch {
	case err != nil:
		return err
	case marker == batch.Marker{}:
		return kafkaerr.New(kerr.InvalidTxnState, "producer %d has no transaction open in %s-%d", from.ID, topic, index)
	case marker.Epoch != from.Epoch:
		return kafkaerr.New(kerr.InvalidProducerEpoch, "the open transaction of producer %d has epoch %d", from.ID, marker.Epoch)
	}
	ended := func() bool {
		var now batch.Marker
		now, err = abortMarker(replica, from.ID)
		return err != nil || now != marker
	}
	// A coordinator lets go of a transaction only after its markers. So one that none holds, and that
	// is still open here, hangs. Its producer is then fenced, lest it commit the rest.
	for _, fence := range []bool{false, true} {
		switch held, refusal := r.abortAtCoordinator(ctx, aborting{Producer: from, Partition: p, Fence: fence}); {
		case refusal != nil:
			return refusal
		case held && !markerPoll.Until(ctx, ended):
			return kafkaerr.New(kerr.RequestTimedOut, "the transaction is aborted, but %s-%d does not have its marker yet", topic, index)
		case held:
			return err
		case ended():
			return cmp.Or(err, kafkaerr.New(kerr.InvalidTxnState, "the transaction of producer %d has ended meanwhile", from.ID))
		}
	}
	return replica.EndTransaction(ctx, marker)
}

// abortMarker returns the marker that would abort a producer's open transaction, or the zero one.
// It fails unless the replica leads.
func abortMarker(replica *partition.Partition, producer int64) (batch.Marker, error) {
	if _, err := replica.Offsets(-1); err != nil {
		return batch.Marker{}, err
	}
	for _, m := range replica.AbortMarkers() {
		if m.ProducerID == producer {
			return m, nil
		}
	}
	return batch.Marker{}, nil
}

// abortAtCoordinator asks each shard in turn, since a producer id does not tell which has it.
func (r *Relay) abortAtCoordinator(ctx context.Context, a aborting) (held bool, err error) {
	for a.Shard = range int32(controller.TransactionsPartitions) {
		home, err := r.Find(controller.TransactionsTopic, a.Shard)
		if err != nil {
			return false, err
		}
		reply, err := abortRPC.CallLeader(ctx, r.Host, replication.GroupID(home.Group), a)
		if err != nil || reply.Held {
			return reply.Held, err
		}
	}
	return false, nil
}
