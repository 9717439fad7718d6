package state

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// In two-phase commit (KIP-939) a client prepares a transaction by flushing it, and tells the
// coordinator nothing. An outside manager then stores the transaction's producer id and epoch with
// its decision. Every end raises the epoch, so no two transactions share those.

// noTimeout is what Kafka gives as the timeout of a two-phase transaction.
const noTimeout = math.MaxInt32

// Start is what a client asks for in InitProducerId.
type Start struct {
	Timeout int32 // in milliseconds; ignored with TwoPhase
	// TwoPhase exempts the client's transactions from timeouts. It lasts through the client's later epochs.
	TwoPhase bool
	// Keep leaves an ongoing transaction open. The client can end it, but not add to it.
	Keep bool
}

// Outcome is how the transaction that a producer wrote has ended.
type Outcome struct {
	Writer Producer `json:"writer"`
	Commit bool     `json:"commit"`
}

// Prepared reports whether a two-phase transaction is open. Its client may still be writing it.
func (s State) Prepared() bool { return s.TwoPhase && s.Phase == Ongoing }

// Writer returns the producer that the partitions of the ongoing transaction know.
func (s State) Writer() Producer {
	if s.Kept != nil {
		return *s.Kept
	}
	return s.Producer
}

// keep fences the client without ending its transaction.
func (s State) keep(in Input, twoPhase bool) (*Change, error) {
	if s.TwoPhase && !twoPhase {
		return nil, kafkaerr.New(kerr.InvalidTxnState, "only a producer with two-phase commit can keep a two-phase transaction")
	}
	c := &Change{Head: s.Head}
	c.Kept, c.Updated = new(s.Writer()), in.Now.UnixMilli()
	c.Producer.Epoch++
	return c.renewed(in, false)
}

// Force is an operator's end of the transaction that writer has open. Only a two-phase one can
// be committed, since no other has a manager that knows whether it is whole.
func (s State) Force(in Input, writer Producer, commit bool) (*Change, error) {
	switch open := s.Phase == Ongoing && s.Writer() == writer; {
	case open && commit && !s.TwoPhase:
		return nil, kafkaerr.New(kerr.InvalidTxnState, "only a two-phase transaction can be committed by an operator")
	case open:
		return s.conclude(in, commit, true)
	case s.Forced != nil && *s.Forced == Outcome{writer, commit}, s.Previous == writer && s.Phase == Aborted && !commit:
		return nil, nil
	}
	return nil, kafkaerr.New(kerr.InvalidTxnState, "transaction %d:%d is not open", writer.ID, writer.Epoch)
}
