package group

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/group/store"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// Transaction is the one that a commit of offsets claims to be part of.
type Transaction struct {
	ProducerID int64
	Epoch      int16
	// Confirm asks the transaction's coordinator whether it is open and includes
	// a shard. began is above the Decision of the producer's earlier markers, and
	// below this transaction's.
	Confirm func(ctx context.Context, shard int32) (began int64, err error)
}

// confirming is a commit that is waiting for its transaction's coordinator.
// A marker from before the wait shows in the answer, one from during it is
// noted here, and one that another tenure takes keeps this tenure's write from
// committing. So nothing need be remembered of a transaction that has ended.
type confirming struct{ newest batch.Marker }

// Stage is Commit for offsets that take effect only if a transaction commits.
func (c *Coordinator) Stage(ctx context.Context, group string, txn Transaction, r CommitRequest) error {
	t, err := c.lock(group)
	if err != nil {
		return err
	}
	waiting := new(confirming)
	t.confirming[txn.ProducerID] = append(t.confirming[txn.ProducerID], waiting)
	t.mu.Unlock()

	began, err := txn.Confirm(ctx, t.shard.index)

	t.mu.Lock()
	t.stopConfirming(txn.ProducerID, waiting)
	var proposal *replication.Proposal
	switch {
	case err != nil:
	case t.ctx.Err() != nil:
		err = errNotCoordinator
	case began > waiting.newest.Decision:
		proposal, err = t.proposeStage(group, txn.ProducerID, began, &r)
	case waiting.newest.Epoch > txn.Epoch:
		err = kafkaerr.New(kerr.InvalidProducerEpoch, "producer %d has moved on from epoch %d", txn.ProducerID, txn.Epoch)
	default:
		err = kafkaerr.New(kerr.InvalidTxnState, "the transaction of producer %d has ended", txn.ProducerID)
	}
	t.mu.Unlock()
	if proposal == nil {
		c.logRefusal(group, err)
		return err
	}
	return committed(ctx, proposal)
}

func (t *tenure) stopConfirming(producer int64, done *confirming) {
	t.confirming[producer] = slices.DeleteFunc(t.confirming[producer], func(c *confirming) bool { return c == done })
	if len(t.confirming[producer]) == 0 {
		delete(t.confirming, producer)
	}
}

func (t *tenure) proposeStage(group string, producer, began int64, r *CommitRequest) (*replication.Proposal, error) {
	record, err := t.admitCommit(group, r, true)
	if record == nil {
		return nil, err
	}
	if err := t.checkOffsetRoom(record, t.shard.store.FitsStaged); err != nil {
		return nil, err
	}
	return t.proposeOffsets(&store.Stage{Producer: producer, Began: began, Commit: *record})
}

// EndTransaction commits or drops the offsets that a transaction staged in a
// shard, and returns once that is committed. It is safe to repeat, however late.
func (c *Coordinator) EndTransaction(ctx context.Context, shard int32, m batch.Marker) error {
	if shard < 0 || int(shard) >= len(c.shards) || m.ProducerID < 0 || m.Decision <= 0 {
		return kafkaerr.New(kerr.InvalidRequest, "a marker has shard %d, producer %d and decision %d", shard, m.ProducerID, m.Decision)
	}
	t, err := c.shards[shard].lock()
	if err != nil {
		return err
	}
	for _, waiting := range t.confirming[m.ProducerID] {
		if m.Decision > waiting.newest.Decision {
			waiting.newest = m
		}
	}
	proposal, err := t.proposeOffsets(&store.EndTransaction{Producer: m.ProducerID, Decision: m.Decision, Commit: m.Commit})
	t.mu.Unlock()
	if err != nil {
		return err
	}
	return committed(ctx, proposal)
}
