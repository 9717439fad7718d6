package adminapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// visibleTopics returns the names of the topics that a client may know of, in order.
func visibleTopics(rights *access.Rights, img *controller.Image) (names []string) {
	for _, t := range img.Topics() {
		if rights.Sees(t.Name) {
			names = append(names, t.Name)
		}
	}
	return names
}

// check is the right to describe the topic. An id that no topic has hides nothing.
func (r topicRef) check(rights *access.Rights, img *controller.Image) error {
	if t, ok := r.find(img); ok {
		return rights.Check(access.Describe, access.Topic, t.Name)
	}
	if r.id == [16]byte{} {
		return rights.Check(access.Describe, access.Topic, r.name)
	}
	return nil
}

// checkAutoCreate lets whoever may write to a topic have its staging topic made.
func checkAutoCreate(rights *access.Rights, name string, img *controller.Image) error {
	if _, hasTarget := img.Target(name); hasTarget && rights.Allows(access.Write, access.Topic, name) {
		return nil
	}
	return rights.CheckCreate(name)
}

// checkSettings checks the right to do op to a resource's settings.
func checkSettings(rights *access.Rights, op access.Operation, kind kmsg.ConfigResourceType, name string) error {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return rights.Check(op, access.Topic, name)
	case kmsg.ConfigResourceTypeGroupConfig:
		return rights.Check(op, access.Group, name)
	}
	return rights.CheckCluster(op)
}

// sponsor checks that a client may write to the dead-letter topic that it names, and records it as
// the user on whose behalf dead letters are written.
func (b Backend) sponsor(rights *access.Rights, op *controller.ConfigureGroup) error {
	if !rights.Restricted() {
		return nil
	}
	if rights.Enforced() { // without logins there is no user to record
		op.By = &rights.Identity
	}
	img := b.Controller.Image()
	edited, _ := img.GroupOverrides(op.Group).EditedSources(op.Edits, op.Reset) // the controller reports a bad edit
	inForce, _ := edited.Source(queuemsg.DeadLetters)
	for _, e := range op.Edits {
		source, name := queuemsg.SplitName(e.Name)
		if source == queuemsg.Initial && inForce != source {
			continue // the queue checks its sponsor, should it ever come into force
		}
		if name == queuemsg.DeadLetters && e.Op == kmsg.IncrementalAlterConfigOpSet && topic.CheckName(e.Value) == nil {
			if err := queue.CheckDeadLetters(rights, img, e.Value); err != nil {
				return err
			}
		}
	}
	return nil
}

var errUnknownTopicID = kafkaerr.New(kerr.UnknownTopicID, "no topic has that id")

// checkDelete refuses an id that is not in img, since the controller may know it.
func checkDelete(rights *access.Rights, img *controller.Image, op *controller.Delete) error {
	if op.ID == [16]byte{} || !rights.Restricted() {
		return rights.Check(access.Delete, access.Topic, op.Topic)
	}
	t, ok := img.TopicByID(op.ID)
	if !ok {
		return errUnknownTopicID
	}
	return rights.Check(access.Delete, access.Topic, t.Name)
}
