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

// Init answers InitProducerId, and aborts any open transaction unless asked to keep it. A new client
// passes NoProducer, and fences all earlier ones. A client that passes its own id and epoch gets a new
// epoch only if no other has replaced it. That cannot be known for a dropped id, so it is fenced.
func (s State) Init(in Input, from Producer, start Start) (*Change, error) {
	twoPhase, timeout := start.TwoPhase || s.TwoPhase && from != NoProducer, start.Timeout
	if twoPhase {
		timeout = noTimeout
	}
	switch {
	case !twoPhase && (timeout <= 0 || int64(timeout) > in.MaxTimeout.Milliseconds()):
		return nil, kafkaerr.New(kerr.InvalidTransactionTimeout, "the transaction timeout is %d ms, and must be from 1 to %d, the cluster's transaction.max.timeout.ms", timeout, in.MaxTimeout.Milliseconds())
	case from == NoProducer:
	case s.Phase == Unknown && from == Producer{}: // a new kafka-go client leaves both fields zero
	case s.Phase == Unknown:
		return nil, kafkaerr.New(kerr.ProducerFenced, "the transactional id has been dropped since producer %d held it; start a new producer", from.ID)
	case from == s.Producer:
		if twoPhase {
			s.Forced = nil
		}
	case from == s.Previous:
		if twoPhase == s.TwoPhase {
			return nil, nil
		}
	default:
		return nil, s.fenced(from)
	}
	var c *Change
	var err error
	if start.Keep && s.Phase == Ongoing {
		c, err = s.keep(in, twoPhase)
	} else if c, err = s.conclude(in, false, true); err == nil {
		c.Phase, c.Started = Empty, -1
	}
	if err != nil {
		return nil, err
	}
	c.Previous, c.Timeout, c.TwoPhase = from, timeout, twoPhase
	return c, nil
}

// Add puts partitions into the transaction, and begins one if none is open.
func (s State) Add(in Input, from Producer, partitions []Partition) (*Change, error) {
	if err := s.checkWriter(from); err != nil {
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
		if s.TwoPhase {
			c.Forced = nil
		}
	} else if len(s.likelyAmong(added)) == len(added) {
		c.Head, c.Unlogged = s.Head, true
	}
	return c, nil
}

// Verify fails unless the open transaction includes all the partitions.
func (s State) Verify(from Producer, partitions []Partition) error {
	if err := s.checkWriter(from); err != nil {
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
			if s.Forced == nil || !s.TwoPhase {
				return nil, nil
			}
			s.Forced = nil // the client agrees
			return &Change{Head: s.Head}, nil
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
	case !bump && (s.TwoPhase || s.Kept != nil):
		return nil, kafkaerr.New(kerr.UnsupportedVersion, "two-phase commit needs EndTxn version 5, which gives each transaction an epoch")
	case s.Phase == Ongoing:
	case bump && !commit: // allowed, since the client cannot know whether a failed write began a transaction
	case !bump && s.Phase == outcome:
		return nil, nil
	default:
		return nil, kafkaerr.New(kerr.InvalidTxnState, "producer %d has no open transaction", from.ID)
	}
	c, err := s.conclude(in, commit, bump)
	if err == nil {
		c.Forced = s.Forced
	}
	return c, err
}

// Finish notes that the partitions in Ending hold their markers.
func (s State) Finish() *Change { return &Change{Head: s.Head, Finish: true} }

// Expire aborts a transaction that is past its timeout.
func (s State) Expire(in Input) (*Change, error) {
	if s.Phase != Ongoing || s.TwoPhase || in.Now.Before(s.Deadline()) {
		return nil, nil
	}
	return s.conclude(in, false, true)
}

// conclude commits or aborts the open transaction, if any. With bump it raises the epoch. It notes
// a two-phase transaction as Forced, which End undoes.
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
	c.Marked, c.Kept = c.Producer, nil
	if writer := s.Writer(); writer.ID != c.Marked.ID { // its epochs ran out while the transaction was kept
		c.Marked = Producer{writer.ID, lastEpoch + 1}
	}
	if s.Prepared() {
		c.Forced = &Outcome{s.Writer(), commit}
	}
	return c.renewed(in, s.Phase == Unknown)
}

// renewed gives c a new producer id if it is the first of its transactional id, or has run out of epochs.
func (c *Change) renewed(in Input, first bool) (*Change, error) {
	if first || c.Producer.Epoch > lastEpoch {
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

func (s State) checkWriter(from Producer) error {
	err := s.check(from)
	if err == nil && s.Kept != nil {
		return kafkaerr.New(kerr.InvalidTxnState, "the transaction of an earlier producer has been kept, and must be committed or aborted first")
	}
	return err
}

func (s State) fenced(from Producer) error {
	return kafkaerr.New(kerr.ProducerFenced, "epoch %d of producer %d has been replaced by epoch %d of producer %d",
		from.Epoch, from.ID, s.Producer.Epoch, s.Producer.ID)
}
