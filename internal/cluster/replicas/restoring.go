package replicas

import (
	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/delayq"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/partition"
)

// Restoring is Partition for a restore, and fails unless the topic is being restored. The queue is
// nil unless it is a staging topic.
func (s *Set) Restoring(topicID [16]byte, index int32) (*partition.Partition, *delayq.Queue, error) {
	t, ok := s.cfg.Controller.Image().TopicByID(topicID)
	switch {
	case !ok:
		return nil, nil, kafkaerr.New(kerr.UnknownTopicID, "no topic has the id %s", uuid.UUID(topicID))
	case !t.Restoring:
		return nil, nil, kafkaerr.New(kerr.PolicyViolation, "topic %q is not being restored", t.Name)
	}
	r, p, err := s.findIn(t, index)
	if err != nil {
		return nil, nil, err
	}
	return p, r.queue, nil
}

// awaitRestored waits while the replica's topic is being restored. It is false if the replica ends first.
func (r *replica) awaitRestored() bool {
	for {
		img, newer := r.set.cfg.Controller.Watch()
		if t, ok := img.TopicByID(r.topic.Load().ID); ok && !t.Restoring {
			return true
		}
		select {
		case <-newer:
		case <-r.ctx.Done():
			return false
		}
	}
}
