package txnapi

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// producerIDWait is below any client's request timeout, so that it retries
// rather than reconnects.
const producerIDWait = 5 * time.Second

func (b Backend) initProducerID(ctx context.Context, c wire.Client, req *kmsg.InitProducerIDRequest) kmsg.Response {
	p, err := b.identify(ctx, c.Rights, req)
	return &kmsg.InitProducerIDResponse{ErrorCode: errorCode(err, req.Version >= initFenced), ProducerID: p.ID, ProducerEpoch: p.Epoch}
}

func (b Backend) identify(ctx context.Context, rights *access.Rights, req *kmsg.InitProducerIDRequest) (state.Producer, error) {
	if req.TransactionalID != nil {
		if err := rights.Check(access.Write, access.TransactionalID, *req.TransactionalID); err != nil {
			return state.NoProducer, err
		}
		from := state.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch} // NoProducer before version 3
		if from != state.NoProducer && (from.ID < 0 || from.Epoch < 0) {
			return state.NoProducer, kerr.InvalidRequest
		}
		return b.Coordinator.Init(ctx, *req.TransactionalID, from, req.TransactionTimeoutMillis)
	}
	if err := rights.CheckIdempotence(); err != nil {
		return state.NoProducer, err
	}
	// As in Kafka, even a producer that names its last id gets a new one.
	ctx, cancel := context.WithTimeout(ctx, producerIDWait)
	defer cancel()
	id, err := b.NextProducerID(ctx)
	if err != nil {
		return state.NoProducer, kerr.CoordinatorLoadInProgress // which every client retries
	}
	return state.Producer{ID: rights.ProducerID(id)}, nil
}
