package controller

import (
	"fmt"
	"slices"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// Placement is what becomes of a partition's replicas after it was created.
//
// A move has three steps, each a command. Target records where the partition is
// to go. When there is room for the copies, Aim tells its Raft group, which adds
// and removes members by itself. Once the group has committed that aim, Replicas
// becomes Target, and only then do the brokers that it leaves delete their data.
// To cancel is to move to Replicas, so it takes the same steps.
type Placement struct {
	// Pinned says that an operator chose the replicas, so only a drain changes them.
	Pinned bool    `json:"pinned,omitempty"`
	Target []int32 `json:"target,omitempty"` // nil unless it is moving
	// Requested says that an operator began the move, so the balancer never gives it up.
	Requested        bool             `json:"requested,omitempty"`
	TargetAssignment TargetAssignment `json:"aim,omitzero"` // zero until its first move begins
	// AddingReplicas hold a replica for the move, and are not in Replicas.
	AddingReplicas []int32 `json:"guests,omitempty"`
	// Moved says that a move has ended, so no broker may found the group any more.
	Moved bool `json:"moved,omitempty"`
	// Recovering says that it has lost a replica in a recovery that has not finished.
	Recovering bool `json:"recovering,omitempty"`
	// RestoreCount is how many replicas it had before a recovery, until it has as many again.
	RestoreCount int `json:"regrow,omitempty"`
}

// TargetAssignment is the membership that a Raft group was last told to take on.
type TargetAssignment struct {
	Epoch    uint64  `json:"epoch"` // rises with each aim of the group
	Voters   []int32 `json:"voters"`
	Learners []int32 `json:"learners,omitempty"`
}

// Moving reports whether a move is under way, or waits for its turn.
func (p Partition) Moving() bool { return p.Target != nil }

// TargetReplicas returns the replicas that p has once any move has ended.
func (p Partition) TargetReplicas() []int32 {
	if p.Moving() {
		return p.Target
	}
	return p.Replicas
}

// UnderReplicated reports whether inSync lacks a replica. A move swaps replicas
// before the image says so, so only their number tells.
func (p Partition) UnderReplicated(inSync []int32) bool {
	return len(inSync) < max(min(len(p.Replicas), len(p.TargetReplicas())), p.RestoreCount)
}

// Holds reports whether a broker must keep a replica of p.
func (p Partition) Holds(broker int32) bool {
	return slices.Contains(p.Replicas, broker) || slices.Contains(p.AddingReplicas, broker)
}

// Assigned returns the replicas as Kafka lists them: the goal, and then those
// that a move leaves.
func (p Partition) Assigned() []int32 {
	if !p.Moving() {
		return p.Replicas
	}
	return slices.Concat(p.Target, p.Removing())
}

// Adding returns the brokers that a move brings in.
func (p Partition) Adding() []int32 { return without(p.TargetReplicas(), p.Replicas) }

// Removing returns the brokers that hold p only until its move ends.
func (p Partition) Removing() []int32 { return without(p.holders(), p.TargetReplicas()) }

func (p Partition) holders() []int32 { return slices.Concat(p.Replicas, p.AddingReplicas) }

// assignmentIsCurrent reports whether the group has been told of the goal.
func (p Partition) assignmentIsCurrent() bool {
	if p.TargetAssignment.Epoch == 0 {
		return slices.Equal(p.Replicas, p.TargetReplicas())
	}
	return slices.Equal(p.TargetAssignment.Voters, p.TargetReplicas())
}

// withAddingReplicas returns p with a replica on every broker of its goal.
func (p Partition) withAddingReplicas() Partition {
	p.AddingReplicas = slices.Concat(p.AddingReplicas, without(p.TargetReplicas(), p.holders()))
	return p
}

// withNewAssignment returns p with its group told of the goal.
func (p Partition) withNewAssignment(learners []int32) Partition {
	p.TargetAssignment = TargetAssignment{Epoch: p.TargetAssignment.Epoch + 1, Voters: p.TargetReplicas(), Learners: learners}
	return p.withAddingReplicas()
}

// withMoveCompleted returns p after its move.
func (p Partition) withMoveCompleted() Partition {
	p.Replicas, p.Target, p.AddingReplicas, p.Requested = p.TargetReplicas(), nil, nil, false
	if p.Moved = p.TargetAssignment.Epoch > 0; len(p.Replicas) >= p.RestoreCount {
		p.RestoreCount = 0
	}
	return p
}

// without returns those of ids that are not among others, or nil.
func without(ids, others []int32) (rest []int32) {
	for _, id := range ids {
		if !slices.Contains(others, id) {
			rest = append(rest, id)
		}
	}
	return rest
}

// placed is the new state of one partition.
type placed struct {
	Index int32 `json:"index"`
	Partition
}

func placing(topic string, index int32, p Partition) change {
	return change{Kind: placePartition, Topic: topic, Placed: &placed{index, p}}
}

// place applies a placeQuorum or a placePartition to a draft. It copies a topic's
// partitions once, however many of them a command changes.
func (img *Image) place(c change) error {
	if c.Kind == placeQuorum && c.Placed != nil {
		img.membership.Quorum = c.Placed.Partition
		return nil
	}
	t, ok := img.topics[c.Topic]
	if !ok || c.Placed == nil || c.Placed.Index < 0 || int(c.Placed.Index) >= len(t.Partitions) {
		return fmt.Errorf("controller command places a partition of %q that does not exist", c.Topic)
	}
	if img.copied[t.Name] != t {
		own := *t
		own.Partitions = slices.Clone(t.Partitions)
		t = &own
		img.put(t)
		img.copied[t.Name] = t
	}
	t.Partitions[c.Placed.Index] = c.Placed.Partition
	return nil
}

// partition returns a partition that is known to exist.
func (img *Image) partition(topic string, index int32) Partition {
	return img.topics[topic].Partitions[index]
}

// staged returns the partition that feeds another, if there is one.
func (img *Image) staged(topic string, index int32) (Partition, bool) {
	t, ok := img.topics[delaymsg.Staging(topic)]
	if !ok {
		return Partition{}, false
	}
	return t.Partitions[index], true
}

// retarget returns the changes that send a partition, and the one that feeds
// it, to other replicas.
func (img *Image) retarget(topic string, index int32, target []int32, byOperator bool) []change {
	p := img.partition(topic, index)
	if p.Pinned = p.Pinned || byOperator; p.Moving() || !slices.Equal(target, p.Replicas) {
		p.Target, p.Requested = target, p.Requested || byOperator
	}
	if byOperator {
		p.RestoreCount = 0
	}
	changes := []change{placing(topic, index, p)}
	if staged, ok := img.staged(topic, index); ok {
		staged.Target, staged.RestoreCount = p.Target, p.RestoreCount
		changes = append(changes, placing(delaymsg.Staging(topic), index, staged))
	}
	return changes
}
