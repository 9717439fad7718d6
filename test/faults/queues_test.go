//go:build faults

package faults

import (
	"crypto/rand"
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/checker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// queueScene has a topic with two records in each partition, and the name of a queue.
type queueScene struct {
	*scene
	client *kgo.Client
	name   string
	topic  kmsg.MetadataResponseTopic
}

func newQueueScene(t *testing.T) *queueScene {
	s := &queueScene{scene: newScene(t, brokers, 1, newTally()).onNodes(), name: "jobs"}
	s.begin()
	s.must(checker.Topic{Name: s.name, Partitions: brokers}.Create(t.Context(), s.network.addrs()))
	s.client = brokertest.Client(t, s.network.addrs(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for i := range int32(2 * brokers) {
		s.must(s.client.ProduceSync(t.Context(), &kgo.Record{Topic: s.name, Partition: i % brokers}).FirstErr())
	}
	view, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &s.name}}}).RequestWith(t.Context(), s.client)
	s.must(err)
	s.topic = view.Topics[0]
	return s
}

func (s *queueScene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *queueScene) create() {
	s.await("a new group", func() error {
		resp, err := (&kmsg.AlterShareGroupOffsetsRequest{GroupID: s.name}).RequestWith(s.t.Context(), s.client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
}

func (s *queueScene) startAtEarliest(through int32) {
	s.await("a setting", func() error {
		return client.SetGroupSettings(s.t.Context(), s.client.Broker(int(through)), s.name, map[string]*string{queuemsg.Start: new("earliest")})
	})
}

// shareSession is a worker's session with one broker, for one partition.
type shareSession struct {
	*queueScene
	broker           int32
	member           string
	partition, epoch int32
}

func (s *queueScene) session(broker, partition int32) *shareSession {
	return &shareSession{queueScene: s, broker: broker, member: rand.Text(), partition: partition}
}

// fetch accepts the given offsets, and takes up to most records.
func (s *shareSession) fetch(most int32, accept ...int64) (offsets []int64, err error) {
	p := kmsg.ShareFetchRequestTopicPartition{Partition: s.partition}
	for _, offset := range accept {
		p.AcknowledgementBatches = append(p.AcknowledgementBatches,
			kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{FirstOffset: offset, LastOffset: offset, AcknowledgeTypes: []int8{int8(kgo.AckAccept)}})
	}
	resp, err := (&kmsg.ShareFetchRequest{
		GroupID: &s.name, MemberID: &s.member, ShareSessionEpoch: s.epoch, MaxRecords: most, MaxBytes: 1 << 20, MaxWaitMillis: 10, ShareAcquireMode: 1,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: s.topic.TopicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{p}}},
	}).RequestWith(s.t.Context(), s.client.Broker(int(s.broker)))
	if s.epoch++; err != nil || resp.ErrorCode != 0 {
		s.epoch = 0
		return nil, errors.Join(err, errors.New("the session has ended"))
	}
	answer := resp.Topics[0].Partitions[0]
	for _, a := range answer.AcquiredRecords {
		for offset := a.FirstOffset; offset <= a.LastOffset; offset++ {
			offsets = append(offsets, offset)
		}
	}
	return offsets, errors.Join(kerr.ErrorForCode(answer.ErrorCode), kerr.ErrorForCode(answer.AcknowledgeErrorCode))
}

// take waits until some broker hands out records of a partition.
func (s *queueScene) take(partition, most int32, from ...int32) (taker *shareSession, offsets []int64) {
	var sessions []*shareSession
	for _, id := range from {
		sessions = append(sessions, s.session(id, partition))
	}
	s.await(fmt.Sprint("records of partition ", partition), func() (err error) {
		for _, taker = range sessions {
			if offsets, err = taker.fetch(most); len(offsets) > 0 {
				return nil
			}
		}
		return errors.Join(errors.New("none came"), err)
	})
	return taker, offsets
}

// If only its peers see the connections break, a leader is replaced before its lease ends.
func TestReplacedLeaderHandsOutNothing(t *testing.T) {
	s := newQueueScene(t)
	s.create()
	s.startAtEarliest(1)
	old, _ := s.take(0, 1, s.network.ids...)
	others := s.network.others(old.broker)
	for _, id := range others {
		defer s.silenceBothWays(id, old.broker)()
	}
	for _, id := range others {
		s.network.link(id, old.broker).hangUpOn(callers)
		s.network.link(old.broker, id).hangUpOn(callees)
	}
	s.await("an accept", func() error {
		successor, offsets := s.take(0, 2, others...)
		_, err := successor.fetch(0, offsets...)
		return err
	})
	if offsets, _ := old.fetch(2); len(offsets) > 0 {
		t.Errorf("broker %d handed out %v after their accept", old.broker, offsets)
	}
}

// A broker that is cut from the controller's leader does not learn a new queue's
// settings. Of several queues, some have their shards within its reach.
func TestQueueStartsByItsLatestSettings(t *testing.T) {
	const controller, behind = 1, 2
	var queues []queueScene
	s := newQueueScene(t)
	for i := range 6 {
		q := *s
		q.name = fmt.Sprint("queue-", i)
		q.create()
		queues = append(queues, q)
	}
	s.askLayout("the controller's preferred leader", inspect.Layout, func(l clustermsg.Layout) error {
		if l.Leader != controller {
			return fmt.Errorf("broker %d leads", l.Leader)
		}
		return nil
	})
	heal := s.silenceBothWays(behind, controller)
	defer heal()
	for _, q := range queues {
		q.startAtEarliest(controller)
	}
	for _, q := range queues {
		for partition := range int32(brokers) {
			session := q.session(behind, partition)
			for range 5 {
				_, _ = session.fetch(1)
			}
		}
	}
	heal()
	for _, q := range queues {
		for partition := range int32(brokers) {
			q.take(partition, 1, s.network.ids...)
		}
	}
}
