package txnapi

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/txnmsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// producerIDWait is below any client's request timeout, so that it retries
// rather than reconnects.
const producerIDWait = 5 * time.Second

func (b Backend) initProducerID(ctx context.Context, c wire.Client, req *txnmsg.InitRequest) kmsg.Response {
	var s state.State
	var err error
	switch {
	case req.TransactionalID != nil:
		s, err = b.initTransactional(ctx, c.Rights, req)
	case req.Enable2PC || req.KeepPrepared:
		err = kafkaerr.New(kerr.InvalidRequest, "two-phase commit needs a transactional id")
	default:
		s.Producer, err = b.initIdempotent(ctx, c.Rights)
	}
	if err != nil {
		s.Head = state.Head{Producer: state.NoProducer}
	}
	resp := req.ResponseKind().(*txnmsg.InitResponse)
	resp.ErrorCode, resp.ProducerID, resp.ProducerEpoch = errorCode(err, req.Version >= initFenced), s.Producer.ID, s.Producer.Epoch
	if !req.Enable2PC && !req.KeepPrepared {
		return resp
	}
	txnmsg.Explain(&resp.UnknownTags, err)
	if s.Kept != nil {
		resp.OngoingID, resp.OngoingEpoch = s.Kept.ID, s.Kept.Epoch
	}
	if f := s.Forced; f != nil {
		tag := txnmsg.ForcedAbort
		if f.Commit {
			tag = txnmsg.ForcedCommit
		}
		tag.Set(&resp.UnknownTags, txnmsg.Token(f.Writer.ID, f.Writer.Epoch))
	}
	return resp
}

func (b Backend) initTransactional(ctx context.Context, rights *access.Rights, req *txnmsg.InitRequest) (state.State, error) {
	id := *req.TransactionalID
	from := state.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch} // NoProducer before version 3
	err := rights.Check(access.Write, access.TransactionalID, id)
	if err == nil && req.Enable2PC {
		err = rights.Check(access.TwoPhaseCommit, access.TransactionalID, id)
	}
	if err == nil && (req.Enable2PC || req.KeepPrepared) {
		err = kafkaerr.RequireLevel(b.FeatureLevel(), formats.Level2, "two-phase commit")
	}
	if err == nil && from != state.NoProducer && (from.ID < 0 || from.Epoch < 0) {
		err = kerr.InvalidRequest
	}
	if err != nil {
		return state.State{}, err
	}
	return b.Coordinator.Init(ctx, id, from, state.Start{Timeout: req.TransactionTimeoutMillis, TwoPhase: req.Enable2PC, Keep: req.KeepPrepared})
}

func (b Backend) initIdempotent(ctx context.Context, rights *access.Rights) (state.Producer, error) {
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
