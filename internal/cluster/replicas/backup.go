package replicas

import (
	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/delayq"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/partition"
)

// Serving is Partition for a backup, which names topics by id. The queue is nil unless it is a staging topic.
func (s *Set) Serving(topicID [16]byte, index int32) (*partition.Partition, *delayq.Queue, error) {
	t, ok := s.cfg.Controller.Image().TopicByID(topicID)
	switch {
	case !ok:
		return nil, nil, kafkaerr.New(kerr.UnknownTopicID, "no topic has the id %s", uuid.UUID(topicID))
	case t.Restoring:
		return nil, nil, controller.ErrRestoring(t.Name)
	}
	r, p, err := s.findIn(t, index)
	if err != nil {
		return nil, nil, err
	}
	return p, r.queue, nil
}
