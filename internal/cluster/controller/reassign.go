package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Reassign moves a partition to other replicas or, if Replicas is nil, cancels
// its move. Either way the balancer leaves it alone from then on.
type Reassign struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Replicas  []int32 `json:"replicas"`
	// KeepCount refuses a change in the number of replicas.
	KeepCount bool `json:"keepCount,omitempty"`
}

func (p *planner) reassign(op *Reassign) ([]change, error) {
	t, ok := p.draft.Topic(op.Topic)
	if !ok {
		return nil, UnknownTopic(op.Topic)
	}
	if op.Partition < 0 || int(op.Partition) >= len(t.Partitions) {
		return nil, kafkaerr.New(kerr.UnknownTopicOrPartition, "topic %q has no partition %d", t.Name, op.Partition)
	}
	old, target := t.Partitions[op.Partition], op.Replicas
	if target == nil {
		target = old.Replicas
	}
	if fed, staging := delaymsg.Target(t.Name); staging {
		// A tool that reassigns all topics, or cancels all moves, names the staging topic too.
		// Accept that if it changes nothing.
		if slices.Equal(target, old.TargetReplicas()) {
			return nil, nil
		}
		return nil, kafkaerr.New(kerr.InvalidReplicaAssignment, "staging topic %q has the replicas of %q: reassign that instead", t.Name, fed)
	}
	switch {
	case op.Replicas == nil && !old.Moving():
		return nil, kafkaerr.New(kerr.NoReassignmentInProgress, "%s-%d is not moving", t.Name, op.Partition)
	case op.Replicas != nil && op.KeepCount && len(target) != len(old.TargetReplicas()):
		return nil, kafkaerr.New(kerr.InvalidReplicationFactor, "%s-%d has %d replicas, and the request forbids a change to %d", t.Name, op.Partition, len(old.TargetReplicas()), len(target))
	}
	if err := p.checkAssignment([][]int32{target}, 1, len(target)); err != nil {
		return nil, err
	}
	copies := p.draft.copies(t.Name)
	p.load.count(old.TargetReplicas(), -copies)
	if err := p.addLoad([][]int32{target}, copies); err != nil {
		p.load.count(old.TargetReplicas(), copies)
		return nil, err
	}
	return p.draft.retarget(t.Name, op.Partition, target, true), nil
}
