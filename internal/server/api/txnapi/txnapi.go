// Package txnapi answers the requests that begin, end and describe transactions.
package txnapi

import (
	"context"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/coordinator/txn"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/txnmsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// Backend is what the handlers need from a broker.
type Backend struct {
	Coordinator    *txn.Coordinator
	NextProducerID func(context.Context) (int64, error)
	FeatureLevel   func() formats.Level
	// Partition finds a partition that clients may write to.
	Partition func(topic string, index int32) (state.Partition, error)
	// Offsets finds the shard that holds a group's offsets.
	Offsets func(group string) (state.Partition, error)
	// Abort is relay.Relay.Abort.
	Abort  func(ctx context.Context, from state.Producer, topic string, index int32) error
	Logger *slog.Logger
}

// Register adds InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn, EndTxn,
// WriteTxnMarkers, DescribeTransactions and ListTransactions to m.
func Register(m *wire.Mux, b Backend) {
	wire.Handle(m, 0, txnmsg.TwoPhaseVersion, b.initProducerID)
	wire.Handle(m, 0, 5, b.addPartitions)
	wire.Handle(m, 0, 4, b.addOffsets)
	wire.Handle(m, 0, 5, b.endTxn)
	wire.Handle(m, 1, 2, b.writeTxnMarkers)
	wire.Handle(m, 0, 0, b.describeTransactions)
	wire.Handle(m, 0, 2, b.listTransactions)
}

// The first versions that know PRODUCER_FENCED.
const (
	initFenced  = 4
	otherFenced = 2
)

func errorCode(err error, knowsFenced bool) int16 {
	code := kafkaerr.Code(err)
	if code == kerr.ProducerFenced.Code && !knowsFenced {
		return kerr.InvalidProducerEpoch.Code
	}
	return code
}
