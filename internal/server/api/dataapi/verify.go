package dataapi

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/txn"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/partition"
)

// verifications holds the transaction coordinator's answer for the batches of one request. Its zero
// value verifies nothing.
type verifications struct {
	producer state.Producer
	opening  map[*partition.Partition]bool // for each replica that was found, whether the request opens a transaction in it
	answer   partition.Verification
}

// verify asks the coordinator, in one call, about all the partitions in which a request would open
// its transaction. It blocks the connection's later requests, which must not overtake this one.
func (b Backend) verify(ctx context.Context, rights *access.Rights, req *kmsg.ProduceRequest) (c verifications) {
	if req.TransactionID == nil {
		return c
	}
	c.opening = map[*partition.Partition]bool{}
	claim := txn.Claim{ID: *req.TransactionID, Add: req.Version >= produceAdds}
	for _, t := range req.Topics {
		for _, in := range t.Partitions {
			name, part, err := b.destination(rights, req, t, in)
			if err != nil || c.opening[part] {
				continue
			}
			if !part.NeedsVerification(ctx, in.Records) {
				c.opening[part] = false
				continue
			}
			// We look the partition up after its replica, so both are the same partition unless the
			// topic was deleted in between.
			p, err := b.Transactions.Find(name, in.Partition)
			if err != nil {
				continue
			}
			if len(claim.Partitions) == 0 {
				c.producer = producerOf(in.Records)
			}
			c.opening[part] = true
			claim.Partitions = append(claim.Partitions, p)
		}
	}
	if claim.Producer = c.producer; len(claim.Partitions) > 0 {
		began, err := b.Transactions.Confirm(ctx, claim)
		c.answer = partition.Verification{Began: began, Err: refusalOfWrite(err, req.Version)}
	}
	return c
}

// of returns the verification for a batch.
func (c verifications) of(part *partition.Partition, data []byte) partition.Verification {
	switch opening, found := c.opening[part]; {
	case !found && c.opening != nil: // the error must be retriable, which that for an unverified batch is not
		return partition.Verification{Err: kafkaerr.New(kerr.NotLeaderForPartition, "the replica was opened while the request was served")}
	case !opening:
		return partition.Verification{}
	case len(data) < batch.HeaderBytes || producerOf(data) != c.producer:
		return partition.Verification{Err: kafkaerr.New(kerr.InvalidRecord, "the transactional batches of a request must share one producer id and epoch")}
	}
	return c.answer
}

func producerOf(data []byte) state.Producer {
	from := batch.Batch(data).Producer()
	return state.Producer{ID: from.ID, Epoch: from.Epoch}
}

// refusalOfWrite gives a coordinator's error the code that producers expect.
func refusalOfWrite(err error, version int16) error {
	switch {
	case errors.Is(err, kerr.CoordinatorLoadInProgress): // not every client retries that code in a produce
		return kafkaerr.New(kerr.NotEnoughReplicas, "%v", err)
	case errors.Is(err, kerr.InvalidTxnState) && version >= produceAbortable:
		return kafkaerr.New(kerr.TransactionAbortable, "%v", err)
	}
	return err
}
