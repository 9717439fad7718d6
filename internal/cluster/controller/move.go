package controller

import (
	"fmt"
	"slices"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// Placement is a partition's reassignment state.
//
// A move has three steps, each a command:
//
//  1. Target records the replicas that the partition is to have.
//  2. Once the limits on concurrent copies allow, TargetAssignment hands that goal to the
//     partition's Raft group, whose leader adds and removes members by itself.
//  3. Once the group has committed that assignment, Target becomes Replicas. Only then do the
//     brokers that it leaves delete their data.
//
// Cancelling a move sets Target to Replicas, and takes the same steps.
type Placement struct {
	// Pinned says that an operator chose the replicas, so only a drain changes them.
	Pinned bool    `json:"pinned,omitempty"`
	Target []int32 `json:"target,omitempty"` // nil unless it is moving
	// Requested says that an operator began the move, so the balancer never gives it up.
	Requested        bool             `json:"requested,omitempty"`
	TargetAssignment TargetAssignment `json:"aim,omitzero"` // zero until its first move begins
	// AddingReplicas are the brokers outside Replicas that must hold a replica until the move ends.
	// Unlike Adding, it is empty until the copy begins, and keeps the brokers of a target that has
	// been replaced or cancelled.
	AddingReplicas []int32 `json:"guests,omitempty"`
	// Moved is set once a move has ended. From then on only Origin says who may bootstrap the Raft group.
	Moved  bool   `json:"moved,omitempty"`
	Origin Origin `json:"origin,omitzero"`
	// Recovering is set if the partition has lost a replica in a recovery that has not finished.
	Recovering bool `json:"recovering,omitempty"`
	// RestoreCount is how many replicas the partition had before a recovery. It is 0 once the
	// balancer has restored that many.
	RestoreCount int `json:"regrow,omitempty"`
}

// TargetAssignment is the Raft configuration that a partition's group was last told to reach.
type TargetAssignment struct {
	Epoch    uint64  `json:"epoch"` // rises with each assignment of the group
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

// UnderReplicated reports whether fewer replicas are in sync than p should have. It compares counts
// and not ids, since during a move the Raft group swaps replicas before the image shows it.
func (p Partition) UnderReplicated(inSync []int32) bool {
	return len(inSync) < p.replicationFactor()
}

// replicationFactor is how many replicas p should have in sync. During a move that changes the
// number, it is the smaller one. A recovery does not lower it.
func (p Partition) replicationFactor() int {
	return max(min(len(p.Replicas), len(p.TargetReplicas())), p.RestoreCount)
}

// Holds reports whether a broker must keep a replica of p.
func (p Partition) Holds(broker int32) bool {
	return slices.Contains(p.Replicas, broker) || slices.Contains(p.AddingReplicas, broker)
}

// Assigned returns the replicas as Kafka lists them: the target replicas, and then those that a
// move removes.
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

// assignmentIsCurrent reports whether the Raft group has been told to reach the target replicas.
func (p Partition) assignmentIsCurrent() bool {
	if p.TargetAssignment.Epoch == 0 {
		return slices.Equal(p.Replicas, p.TargetReplicas())
	}
	return slices.Equal(p.TargetAssignment.Voters, p.TargetReplicas())
}

// withAddingReplicas returns p with every target replica among its holders, so that those brokers
// open one.
func (p Partition) withAddingReplicas() Partition {
	p.AddingReplicas = slices.Concat(p.AddingReplicas, without(p.TargetReplicas(), p.holders()))
	return p
}

// withNewAssignment returns p with a new target assignment, whose voters are the target replicas.
func (p Partition) withNewAssignment(learners []int32) Partition {
	p.TargetAssignment = TargetAssignment{Epoch: p.TargetAssignment.Epoch + 1, Voters: p.TargetReplicas(), Learners: learners}
	return p.withAddingReplicas()
}

// withMoveCompleted returns p after its move.
func (p Partition) withMoveCompleted(level formats.Level) Partition {
	p.Origin = p.originAfterMove(level)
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
		img.put(own)
		t = img.topics[t.Name]
		img.copied[t.Name] = t
	}
	t.Partitions[c.Placed.Index] = c.Placed.Partition
	return nil
}

// partition returns a partition that is known to exist.
func (img *Image) partition(topic string, index int32) Partition {
	return img.topics[topic].Partitions[index]
}

// staged returns the staging partition of a topic's partition, if there is one.
func (img *Image) staged(topic string, index int32) (Partition, bool) {
	t, ok := img.topics[delaymsg.Staging(topic)]
	if !ok {
		return Partition{}, false
	}
	return t.Partitions[index], true
}

// retarget returns the changes that set the Target of a partition, and of its staging partition.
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
