package group

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/group/store"
	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// Transaction identifies the transaction that an offset commit says it belongs to.
type Transaction struct {
	ProducerID int64
	Epoch      int16
	// Confirm asks the transaction's coordinator whether the transaction is open and includes a
	// shard. began is above the Decision of the producer's earlier markers, and below that of this
	// transaction's marker.
	Confirm func(ctx context.Context, shard int32) (began int64, err error)
}

// confirming is a transactional commit that is waiting for Transaction.Confirm. Its offsets must
// not be staged after the transaction's marker. If the marker came before the wait, Confirm fails.
// If it comes during the wait, it is recorded in newest. If a later leader takes it, this leader's
// write cannot commit. So nothing has to be remembered about transactions that have ended.
type confirming struct{ newest batch.Marker }

// Stage is Commit for offsets that take effect only if a transaction commits.
func (c *Coordinator) Stage(ctx context.Context, group string, txn Transaction, r CommitRequest) error {
	l, err := c.lock(group)
	if err != nil {
		return err
	}
	waiting := new(confirming)
	l.confirming[txn.ProducerID] = append(l.confirming[txn.ProducerID], waiting)
	l.Unlock()

	began, err := txn.Confirm(ctx, l.Index)

	l.Lock()
	l.stopConfirming(txn.ProducerID, waiting)
	var proposal *replication.Proposal
	switch {
	case err != nil:
	case l.Ended():
		err = shard.ErrNotCoordinator
	case began > waiting.newest.Decision:
		proposal, err = l.proposeStage(group, txn.ProducerID, began, &r)
	case waiting.newest.Epoch > txn.Epoch:
		err = kafkaerr.New(kerr.InvalidProducerEpoch, "producer %d has moved on from epoch %d", txn.ProducerID, txn.Epoch)
	default:
		err = kafkaerr.New(kerr.InvalidTxnState, "the transaction of producer %d has ended", txn.ProducerID)
	}
	l.Unlock()
	if proposal == nil {
		c.logRefusal(group, err)
		return err
	}
	return shard.Committed(ctx, proposal)
}

func (l *leader) stopConfirming(producer int64, done *confirming) {
	l.confirming[producer] = slices.DeleteFunc(l.confirming[producer], func(c *confirming) bool { return c == done })
	if len(l.confirming[producer]) == 0 {
		delete(l.confirming, producer)
	}
}

func (l *leader) proposeStage(group string, producer, began int64, r *CommitRequest) (*replication.Proposal, error) {
	record, err := l.admitCommit(group, r, true)
	if record == nil {
		return nil, err
	}
	if err := l.checkOffsetRoom(record, l.store.FitsStaged); err != nil {
		return nil, err
	}
	return l.proposeOffsets(&store.Stage{Producer: producer, Began: began, Commit: *record})
}

// EndTransaction commits or drops the offsets that a transaction staged in a
// shard, and returns once that is committed. It is safe to repeat, however late.
func (c *Coordinator) EndTransaction(ctx context.Context, index int32, m batch.Marker) error {
	if m.ProducerID < 0 || m.Decision <= 0 {
		return kafkaerr.New(kerr.InvalidRequest, "a marker has producer %d and decision %d", m.ProducerID, m.Decision)
	}
	_, err := c.shards.Write(ctx, index, func(l *leader) (*replication.Proposal, error) {
		for _, waiting := range l.confirming[m.ProducerID] {
			if m.Decision > waiting.newest.Decision {
				waiting.newest = m
			}
		}
		return l.proposeOffsets(&store.EndTransaction{Producer: m.ProducerID, Decision: m.Decision, Commit: m.Commit})
	})
	return err
}

// AbortMarkers returns an abort marker for each transaction that has staged offsets in this
// broker's replica of a shard. The markers do not affect the producers' later transactions.
func (c *Coordinator) AbortMarkers(index int32) (markers []batch.Marker) {
	for producer, began := range c.shards.Store(index).Staging() {
		markers = append(markers, batch.Marker{ProducerID: producer, Decision: began + 1})
	}
	return markers
}
