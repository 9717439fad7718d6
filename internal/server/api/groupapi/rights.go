package groupapi

import (
	"context"
	"slices"

	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// readable returns the topics whose offsets a client may change, and sets Err on the offsets of
// the others. The result shares its Offsets slices with topics.
func readable(rights *access.Rights, topics []group.TopicOffsets) []group.TopicOffsets {
	if !rights.Restricted() {
		return topics
	}
	return slices.DeleteFunc(slices.Clone(topics), func(t group.TopicOffsets) bool {
		if t.Topic == "" { // an unknown id, which the coordinator refuses
			return false
		}
		target, _ := delaymsg.Target(t.Topic) // a client's pattern may match a staging topic, which then looks empty
		err := rights.Check(access.Read, access.Topic, target)
		for i := range t.Offsets {
			t.Offsets[i].Err = err
		}
		return err != nil
	})
}

func checkSubscription(rights *access.Rights, topics []string) error {
	for _, name := range topics {
		if err := rights.Check(access.Describe, access.Topic, name); err != nil {
			return err
		}
	}
	return nil
}

// managedHeartbeat limits a member to the topics that it is authorized to describe, whether it
// names them or gives a pattern.
func (b Backend) managedHeartbeat(ctx context.Context, rights *access.Rights, kind managed.Kind, id string, r managed.Request) (managed.Reply, error) {
	if err := checkSubscription(rights, r.Topics); err != nil {
		return managed.Reply{}, err
	}
	if rights.Enforced() || rights.Restricted() {
		r.Viewer = rights
	}
	return b.Coordinator.ManagedHeartbeat(ctx, kind, id, r)
}

// describeManaged refuses a group whose description would name a topic that the
// client may not know of.
func (b Backend) describeManaged(rights *access.Rights, kind managed.Kind, id string) (none group.ManagedGroup, err error) {
	if err := rights.Check(access.Describe, access.Group, id); err != nil {
		return none, err
	}
	found, err := b.Coordinator.DescribeManaged(kind, id)
	if err != nil || !rights.Restricted() {
		return found, err
	}
	for _, m := range found.Members {
		names := slices.Clone(m.Topics)
		for _, t := range b.named(assign.NewSet(slices.Concat(m.Assigned(), m.Target))) {
			names = append(names, t.Topic)
		}
		if err := checkSubscription(rights, names); err != nil {
			return none, err
		}
	}
	return found, nil
}
