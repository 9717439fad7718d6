// Package state holds the rules of one transactional id, and the replicated
// store of many. It does no I/O: a request and the time go in, and a Change or
// a refusal comes out.
package state

import (
	"cmp"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

// maxPartitions limits one transaction.
const maxPartitions = 10_000

// Producer is the identity under which a client writes.
type Producer struct {
	ID    int64 `json:"id"`
	Epoch int16 `json:"epoch"`
}

// NoProducer stands for no producer.
var NoProducer = Producer{ID: -1, Epoch: -1}

// Partition is a partition of a topic, or a shard of the groups' offsets.
type Partition struct {
	Topic string `json:"topic"`
	Index int32  `json:"index"`
	// Group is its Raft group, which distinguishes it from a later partition of the same name.
	Group uint64 `json:"group"`
}

func comparePartitions(a, b Partition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index), cmp.Compare(a.Group, b.Group))
}

// Phase is how far the producer's latest transaction has come.
type Phase uint8

// The values are stored.
const (
	Unknown Phase = iota // the id does not exist
	Empty                // the producer has not begun one
	Ongoing
	Committed
	Aborted
)

// Head is the part of a State that every Change states in full. Times are Unix
// milliseconds.
type Head struct {
	Producer Producer `json:"producer"`
	// Previous is the same client's id and epoch before its last epoch bump. Until the client has
	// used Producer, it may retry a request under Previous and get the reply that it missed.
	Previous Producer `json:"previous"`
	Phase    Phase    `json:"phase"`
	Timeout  int32    `json:"timeout"`
	Started  int64    `json:"started"` // of the latest transaction; -1 for none
	Updated  int64    `json:"updated"`
	// Decided is the sequence number of the latest commit or abort. Its markers carry that number,
	// the producer Marked, and the outcome Commit.
	Decided int64    `json:"decided"`
	Marked  Producer `json:"marked"`
	Commit  bool     `json:"commit"`

	// The rest belongs to feature level 2.

	// TwoPhase says that the client's transactions never time out.
	TwoPhase bool `json:"two_phase,omitempty"`
	// Kept is the producer that wrote the ongoing transaction, once Start.Keep has replaced it.
	Kept *Producer `json:"kept,omitempty"`
	// Forced is the last two-phase transaction, if its client did not end it. It is there for the
	// next client to compare with the manager's decision, until a two-phase client goes on.
	Forced *Outcome `json:"forced,omitempty"`
}

// State is all that is known of a transactional id. It is a value: its slices
// are sorted, shared, and never changed.
type State struct {
	Head
	// Open lists the partitions of the ongoing transaction.
	Open []Partition `json:"open,omitempty"`
	// Ending lists the partitions of the decided transaction, until all of them have its marker.
	// The next transaction can begin meanwhile, but can neither write nor end.
	Ending []Partition `json:"ending,omitempty"`
	// Likely lists the partitions of the previous transaction, if there were few. Adding one of
	// them to an ongoing transaction needs no log entry, so a producer that keeps to the same
	// partitions waits for only two commits per transaction. See Inherited.
	Likely []Partition `json:"likely,omitempty"`
}

// Change takes a State to the next, and the zero one drops the id. It holds the
// outcome of the rules, not the request, so replicas agree even if their rules differ.
type Change struct {
	Head
	Add    []Partition `json:"add,omitempty"`
	Decide bool        `json:"decide,omitempty"` // Open becomes Ending
	Expect bool        `json:"expect,omitempty"` // with Decide: it also becomes Likely
	Finish bool        `json:"finish,omitempty"` // Ending is done
	// Unlogged marks a change that stays in the leader's memory, and is not written to the log.
	Unlogged bool `json:"-"`
}

// With returns the state after c.
func (s State) With(c *Change) State {
	if c.Phase == Unknown {
		return State{}
	}
	s.Head = c.Head
	if len(c.Add) > 0 {
		s.Open = slices.Concat(s.Open, c.Add)
		slices.SortFunc(s.Open, comparePartitions)
		s.Open = slices.Compact(s.Open)
	}
	if c.Decide {
		s.Open, s.Ending, s.Likely = nil, s.Open, nil
	}
	if c.Expect {
		s.Likely = s.Ending
	}
	if c.Finish {
		s.Ending = nil
	}
	return s
}

// Inherited returns the state from which a new leader resumes. The log does not say which Likely
// partitions the ongoing transaction has written to, so it includes them all.
func (s State) Inherited() State {
	if s.Phase != Ongoing {
		return s
	}
	return s.With(&Change{Head: s.Head, Add: s.Likely})
}

// Began returns the sequence number of the ongoing transaction, which is above every earlier
// decision and below its own. A producer id belongs to one transactional id only, so a counter per
// id is enough.
func (s State) Began() int64 { return s.Decided + 1 }

// Marker returns the marker for the partitions in Ending.
func (s State) Marker(coordinatorEpoch int32) batch.Marker {
	return batch.Marker{
		ProducerID: s.Marked.ID, Epoch: s.Marked.Epoch, Commit: s.Commit,
		CoordinatorEpoch: coordinatorEpoch, Decision: s.Decided,
	}
}

// Deadline is when the ongoing transaction times out, unless it is Prepared.
func (s State) Deadline() time.Time { return time.UnixMilli(s.Started + int64(s.Timeout)) }

// Idle reports whether the id exists, and has no transaction that is open or
// whose markers are still to be written. Only such an id may be dropped.
func (s State) Idle() bool { return s.Phase != Unknown && s.Phase != Ongoing && len(s.Ending) == 0 }

// Names lists Kafka's names for states. The last two never occur here.
var Names = []string{
	"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "PrepareEpochFence", "Dead",
}

// Describe returns one of Names, and the partitions that it is about.
func (s State) Describe() (name string, partitions []Partition) {
	switch {
	case len(s.Ending) > 0 && s.Commit:
		return "PrepareCommit", s.Ending
	case len(s.Ending) > 0:
		return "PrepareAbort", s.Ending
	case s.Phase == Ongoing:
		return "Ongoing", s.Open
	case s.Phase == Committed:
		return "CompleteCommit", nil
	case s.Phase == Aborted:
		return "CompleteAbort", nil
	}
	return "Empty", nil
}

// What an id and a partition cost in memory, beyond their names.
const (
	idOverhead        = 512
	partitionOverhead = 48
)

// Bytes estimates the memory that the state of an id takes.
func (s State) Bytes(id string) int {
	if s.Phase == Unknown {
		return 0
	}
	size := idOverhead + len(id)
	for _, partitions := range [][]Partition{s.Open, s.Ending, s.Likely} {
		for _, p := range partitions {
			size += partitionOverhead + len(p.Topic)
		}
	}
	return size
}
