package state

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// lastEpoch is the highest epoch that a client gets. The one above it is reserved for the markers
// that fence that client.
const lastEpoch = math.MaxInt16 - 1

// maxLikely bounds the length of State.Likely.
const maxLikely = 32

var (
	// ErrEnding asks for the same call again, once Ending is done.
	ErrEnding = kafkaerr.New(kerr.ConcurrentTransactions, "the markers of the previous transaction are still being written")
	// ErrNeedsID asks for the same call again, with Input.SpareID.
	ErrNeedsID = errors.New("a new producer id is needed")
)

// Input is what a rule needs from the world. A rule returns a nil Change when
// the request has already been carried out.
type Input struct {
	Now     time.Time
	SpareID int64 // a positive producer id that has never been used, or -1
	// MaxTimeout is the longest timeout that Init accepts.
	MaxTimeout time.Duration
}

// Init answers InitProducerId, and aborts any open transaction. A new client passes NoProducer,
// and fences all earlier ones. A client that passes its own id and epoch gets a new epoch only if
// no other has replaced it. That cannot be known for a dropped id, so it is fenced.
func (s State) Init(in Input, from Producer, timeout int32) (*Change, error) {
	switch {
	case timeout <= 0 || int64(timeout) > in.MaxTimeout.Milliseconds():
		return nil, kafkaerr.New(kerr.InvalidTransactionTimeout, "the transaction timeout is %d ms, and must be from 1 to %d, the cluster's transaction.max.timeout.ms", timeout, in.MaxTimeout.Milliseconds())
	case from == NoProducer:
	case s.Phase == Unknown && from == Producer{}: // a new kafka-go client leaves both fields zero
	case s.Phase == Unknown:
		return nil, kafkaerr.New(kerr.ProducerFenced, "the transactional id has been dropped since producer %d held it; start a new producer", from.ID)
	case from == s.Producer:
	case from == s.Previous:
		return nil, nil
	default:
		return nil, s.fenced(from)
	}
	c, err := s.conclude(in, false, true)
	if err != nil {
		return nil, err
	}
	c.Phase, c.Previous, c.Timeout, c.Started = Empty, from, timeout, -1
	return c, nil
}

// Add puts partitions into the transaction, and begins one if none is open.
func (s State) Add(in Input, from Producer, partitions []Partition) (*Change, error) {
	if err := s.check(from); err != nil {
		return nil, err
	}
	added := slices.DeleteFunc(slices.Clone(partitions), s.includes)
	slices.SortFunc(added, comparePartitions)
	if added = slices.Compact(added); len(added) == 0 {
		return nil, nil
	}
	if count := len(s.Open) + len(added); count > maxPartitions {
		return nil, kafkaerr.New(kerr.PolicyViolation, "the transaction would have %d partitions; the limit is %d", count, maxPartitions)
	}
	c := &Change{Head: s.Head, Add: added}
	c.Updated = in.Now.UnixMilli()
	if s.Phase != Ongoing {
		c.Phase, c.Started, c.Previous = Ongoing, c.Updated, NoProducer
	} else if len(s.likelyAmong(added)) == len(added) {
		c.Head, c.Unlogged = s.Head, true
	}
	return c, nil
}

// Verify fails unless the open transaction includes all the partitions.
func (s State) Verify(from Producer, partitions []Partition) error {
	if err := s.check(from); err != nil {
		return err
	}
	for _, p := range partitions {
		if !s.includes(p) {
			return kafkaerr.New(kerr.InvalidTxnState, "producer %d has no open transaction that includes %s-%d", from.ID, p.Topic, p.Index)
		}
	}
	return nil
}

// End decides the transaction. With bump, as in version 2 of the protocol, the
// epoch rises, so that nothing sent for this transaction can touch the next.
func (s State) End(in Input, from Producer, commit, bump bool) (*Change, error) {
	outcome := Aborted
	if commit {
		outcome = Committed
	}
	if from == s.Previous && from != NoProducer {
		switch s.Phase {
		case outcome:
			return nil, nil
		case Committed:
			return nil, kafkaerr.New(kerr.InvalidTxnState, "the transaction has already committed")
		case Aborted:
			return nil, kafkaerr.New(kerr.ProducerFenced, "the transaction has been aborted, by its timeout or on request")
		}
	}
	if err := s.check(from); err != nil {
		return nil, err
	}
	switch {
	case s.Phase == Ongoing:
	case bump && !commit: // allowed, since the client cannot know whether a failed write began a transaction
	case !bump && s.Phase == outcome:
		return nil, nil
	default:
		return nil, kafkaerr.New(kerr.InvalidTxnState, "producer %d has no open transaction", from.ID)
	}
	return s.conclude(in, commit, bump)
}

// Finish notes that the partitions in Ending hold their markers.
func (s State) Finish() *Change { return &Change{Head: s.Head, Finish: true} }

// Expire aborts a transaction that is past its timeout.
func (s State) Expire(in Input) (*Change, error) {
	if s.Phase != Ongoing || in.Now.Before(s.Deadline()) {
		return nil, nil
	}
	return s.conclude(in, false, true)
}

// conclude commits or aborts the open transaction, if any. With bump it raises the epoch.
func (s State) conclude(in Input, commit, bump bool) (*Change, error) {
	if len(s.Ending) > 0 {
		return nil, ErrEnding
	}
	c := &Change{Head: s.Head, Add: s.likelyAmong(s.Open), Decide: true, Expect: len(s.Open) <= maxLikely}
	c.Phase, c.Updated, c.Decided, c.Commit = Aborted, in.Now.UnixMilli(), s.Began()+1, commit
	if commit {
		c.Phase = Committed
	}
	if bump {
		c.Previous = s.Producer
		c.Producer.Epoch++
	}
	c.Marked = c.Producer
	if s.Phase == Unknown || c.Producer.Epoch > lastEpoch {
		if in.SpareID < 0 {
			return nil, ErrNeedsID
		}
		c.Producer = Producer{ID: in.SpareID}
	}
	return c, nil
}

func (s State) includes(p Partition) bool {
	_, found := slices.BinarySearchFunc(s.Open, p, comparePartitions)
	return found
}

func (s State) likelyAmong(partitions []Partition) []Partition {
	return slices.DeleteFunc(slices.Clone(partitions), func(p Partition) bool { return !slices.Contains(s.Likely, p) })
}

func (s State) check(from Producer) error {
	switch {
	case s.Phase == Unknown || from.ID < 0 || from.ID != s.Producer.ID && from.ID != s.Previous.ID:
		return kafkaerr.New(kerr.InvalidProducerIDMapping, "producer %d does not hold the transactional id", from.ID)
	case from != s.Producer:
		return s.fenced(from)
	}
	return nil
}

func (s State) fenced(from Producer) error {
	return kafkaerr.New(kerr.ProducerFenced, "epoch %d of producer %d has been replaced by epoch %d of producer %d",
		from.Epoch, from.ID, s.Producer.Epoch, s.Producer.ID)
}
