package queue

import (
	"fmt"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// To write a dead letter, the broker reads one topic and writes another on behalf of two
// users: the worker that failed the record, and the sponsor, who configured the dead-letter
// topic. Each of them must be authorized to do both.

// CheckDeadLetters checks the right to write to a dead-letter topic, and to create
// it if it is missing.
func CheckDeadLetters(rights *access.Rights, img *controller.Image, topic string) error {
	err := rights.Check(access.Write, access.Topic, topic)
	if _, exists := img.Topic(topic); err == nil && !exists {
		err = rights.CheckCreate(topic)
	}
	return aboutDeadLetters(topic, err)
}

func aboutDeadLetters(topic string, err error) error {
	if err != nil {
		return fmt.Errorf("dead letters go to %q: %w", topic, err)
	}
	return nil
}

// check fails unless the worker may fetch and acknowledge a partition's records.
func (s *Session) check(p Partition) error {
	if !s.rights.Restricted() {
		return nil
	}
	img := s.m.Controller.Image()
	t, ok := img.TopicByID(p.Topic)
	if !ok {
		return errUnknownTopic
	}
	if err := s.rights.Check(access.Read, access.Group, s.key.group); err != nil {
		return err
	}
	if err := s.rights.Check(access.Read, access.Topic, t.Name); err != nil {
		return err
	}
	if to := img.GroupOverrides(s.key.group)[queuemsg.DeadLetters]; to != "" && to != t.Name {
		return aboutDeadLetters(to, s.rights.Check(access.Write, access.Topic, to))
	}
	return nil
}

// checkSponsor fails unless the sponsor may copy the queue's records to its dead-letter topic. The
// caller holds mu.
func (q *queue) checkSponsor() error {
	to := q.settings.DeadLetters
	sponsor, ok := q.image.Sponsor(q.group)
	if !ok || to == q.at.topic {
		return nil
	}
	rights := q.m.Gate.Rights(sponsor)
	err := rights.Check(access.Read, access.Topic, q.at.topic)
	if err == nil {
		err = CheckDeadLetters(rights, q.image, to)
	}
	if err != nil {
		return fmt.Errorf("the queue is halted, since whoever named its dead-letter topic could not copy records there: %w", err)
	}
	return nil
}
