package state

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// ErrNotHeld says that an id has no such transaction.
var ErrNotHeld = errors.New("the transactional id has no such transaction")

// Abort is an operator's abort of the transaction that a producer has open in one partition. The
// transaction is aborted in all its partitions, as by its timeout, unless it has been committed.
func (s State) Abort(in Input, from Producer, p Partition) (*Change, error) {
	ending := s.Marked.ID == from.ID && slices.Contains(s.Ending, p)
	switch {
	case ending && s.Commit:
		return nil, kafkaerr.New(kerr.InvalidTxnState, "the transaction has committed, and its markers are being written")
	case s.Writer() == from && s.includes(p):
		return s.conclude(in, false, true)
	case ending:
		return nil, nil
	}
	return nil, ErrNotHeld
}

// Fence raises a producer's epoch if that is the current one, and aborts whatever it has open.
func (s State) Fence(in Input, from Producer) (*Change, error) {
	if s.Phase == Unknown || s.Producer != from {
		return nil, nil
	}
	return s.conclude(in, false, true)
}
