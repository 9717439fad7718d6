package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/replication"
)

// unlimitedRetention makes a topic keep its dead letters until somebody deletes them.
var unlimitedRetention = topic.Edit{Name: "retention.ms", Value: "-1"}

// ensureTopic creates a dead-letter topic that does not exist. It overrides the cluster's defaults
// that could lose letters.
func (m *Manager) ensureTopic(ctx context.Context, name string) (*controller.Topic, error) {
	img := m.Controller.Image()
	if t, ok := img.Topic(name); ok {
		return t, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	create := &controller.Create{
		Topic: name, ID: uuid.New(), Partitions: -1,
		Replicas: int16(min(max(img.DefaultReplicas(), controller.DefaultReplicas), len(img.Staying()))),
		Settings: []topic.Edit{unlimitedRetention, {Name: "retention.bytes", Value: "-1"}, {Name: "cleanup.policy", Value: "delete"}},
	}
	err := m.Controller.Submit(ctx, []controller.Operation{{Create: create}}, controller.Options{})[0]
	if t, ok := m.Controller.Image().Topic(name); ok {
		return t, nil
	}
	return nil, errors.Join(controller.UnknownTopic(name), err)
}

// retainDeadLetters sets unlimitedRetention on a dead-letter topic that has no retention.ms of its
// own, such as one created by an earlier release or by a consumer's first request. If keepAll is
// true, no record may be deleted by age, even though p may not have the new setting yet.
func (m *Manager) retainDeadLetters(ctx context.Context, topicID [16]byte, p *partition.Partition) (keepAll bool, err error) {
	t, ok := m.Controller.Image().TopicByID(topicID)
	if !ok {
		return true, nil
	}
	if value, chosen := t.Overrides[unlimitedRetention.Name]; chosen {
		return value == unlimitedRetention.Value, nil
	}
	if !receivesDeadLetters(p) {
		return false, nil
	}
	letters, err := beginsWithDeadLetter(p)
	if err != nil || !letters {
		return err != nil, nil // only a leader can tell, and only a leader deletes
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err = m.Controller.Sync(ctx); err == nil {
		if t, ok := m.Controller.Image().TopicByID(topicID); !ok || t.Overrides[unlimitedRetention.Name] != "" {
			return true, nil
		}
		keep := &controller.Configure{Topic: t.Name, Edits: []topic.Edit{unlimitedRetention}}
		err = m.Controller.Submit(ctx, []controller.Operation{{Configure: keep}}, controller.Options{})[0]
	}
	if err != nil {
		return true, fmt.Errorf("cannot set retention.ms=-1 on a topic of dead letters: %w", err)
	}
	m.Logger.Info("set retention.ms=-1 on a topic of dead letters", "topic", t.Name)
	return true, nil
}

func receivesDeadLetters(p *partition.Partition) bool {
	return slices.ContainsFunc(p.Sources(), func(source replication.GroupID) bool { return source >= firstSource })
}

// beginsWithDeadLetter tells a dedicated dead-letter topic from an ordinary one that also receives
// some.
func beginsWithDeadLetter(p *partition.Partition) (letter bool, err error) {
	offsets, err := p.Offsets(-1)
	if err != nil {
		return false, err
	}
	var read partition.Records
	defer read.Release()
	err = readNow(p, partition.ReadRequest{Epoch: -1, Offset: offsets.Start, AtLeastOne: true, Copy: true}, &read)
	if err != nil || len(read.Batches) == 0 {
		return false, err
	}
	err = batch.Batch(read.Batches[0]).Each(func(r batch.Record) bool {
		for name := range r.Headers() {
			letter = letter || string(name) == queuemsg.DeadQueue
		}
		return false
	})
	return letter, err
}
