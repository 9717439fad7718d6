package rules_test

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

// session is a share session in a queue that has the name of its topic.
type session struct {
	*site
	names
	conn  *wiretest.Conn
	epoch int32
}

// newQueue makes a topic with one record, and a queue of it.
func (s *site) newQueue(name string) names {
	n := names{topic: name, group: name, topicID: s.topic(name)}
	s.expect(s.admin, n.request(kmsg.Produce, 9), nil)
	s.retryUntilOK(s.admin, n.request(kmsg.AlterShareGroupOffsets, 0))
	return n
}

func (s *session) fetch() kmsg.Request {
	req := s.request(kmsg.ShareFetch, 2).(*kmsg.ShareFetchRequest)
	req.ShareSessionEpoch, req.MaxWaitMillis, req.ForgottenTopicsData = s.epoch, 20, nil
	req.Topics[0].Partitions[0].AcknowledgementBatches = nil
	s.epoch++
	return req
}

func (s *session) take() {
	s.Helper()
	wait.For(s, "the record", func() bool { return mentions(s.expect(s.conn, s.fetch(), nil), "intrusion") })
}

// awaitDenial allows for the time in which the queue loads.
func (s *session) awaitDenial() {
	s.Helper()
	wait.For(s, "a denial", func() bool {
		resp := ask(s.conn, s.fetch())
		if mentions(resp, "intrusion") {
			s.Fatal("the record was handed out")
		}
		return slices.Contains(errorsIn(resp), denied)
	})
}

func (s *session) reject(want *kerr.Error) {
	s.Helper()
	req := s.request(kmsg.ShareAcknowledge, 2).(*kmsg.ShareAcknowledgeRequest)
	req.ShareSessionEpoch, req.Topics[0].Partitions[0].AcknowledgementBatches[0].AcknowledgeTypes = s.epoch, []int8{int8(kgo.AckReject)}
	s.epoch++
	s.expect(s.conn, req, want)
}

func (s *site) awaitLetter(topic string) {
	s.Helper()
	wait.For(s, "the dead letter", func() bool { return mentions(ask(s.admin, about(topic, kmsg.Fetch, 12)), "intrusion") })
}

func TestDeadLettersAreNoWayToWrite(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	n := s.newQueue("inbox")
	s.topic("vault")
	c := s.user("smuggler", allow(access.Topic, "inbox", access.All), allow(access.Group, "inbox", access.All), allow(access.Topic, "unmade", write))
	s.configure(c, "inbox", queuemsg.DeadLetters, "vault", denied)
	s.configure(c, "inbox", queuemsg.DeadLetters, "unmade", denied)
	s.configure(c, "inbox", "sponsor", "127.0.0.1 admin", kerr.InvalidConfig)

	worker := &session{site: s, names: n, conn: c}
	worker.take()
	s.configure(s.admin, "inbox", queuemsg.DeadLetters, "vault", nil)
	worker.reject(denied)
	worker.awaitDenial()
	s.grant("smuggler", allow(access.Topic, "vault", write))
	worker.reject(nil)
	s.awaitLetter("vault")
}

func TestDeadLettersAreNoWayToRead(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	n := s.newQueue("payroll")
	s.topic("drop")
	snoop := s.user("snoop", allow(access.Group, "payroll", access.AlterConfigs), allow(access.Topic, "drop", access.All))
	worker := &session{site: s, names: n, conn: s.admin}
	worker.take()
	s.configure(snoop, "payroll", queuemsg.DeadLetters, "drop", nil)
	worker.reject(denied)

	// Nor does the record die by running out of attempts, as it would when its session ends.
	s.configure(snoop, "payroll", queuemsg.MaxAttempts, "1", nil)
	worker.epoch = 0
	worker.awaitDenial()

	s.grant("snoop", allow(access.Topic, "payroll", read))
	worker.take()
	if mentions(ask(snoop, about("drop", kmsg.Fetch, 12)), "intrusion") {
		t.Fatal("the record was copied")
	}
	worker.reject(nil)
	s.awaitLetter("drop")
}

func TestAShareSessionIsItsUsersAndFollowsItsRights(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	n := s.newQueue("chores")
	worker := &session{site: s, names: n, conn: s.user("chore-worker", allow(access.Topic, "chores", read), allow(access.Group, "chores", read))}
	worker.take()
	intruder := &session{site: s, names: n, conn: s.user("chore-intruder", allow(access.Group, "chores", read)), epoch: worker.epoch}
	intruder.reject(kerr.ShareSessionNotFound)

	s.revoke("chore-worker", "chores")
	s.grant("chore-worker", allow(access.Group, "chores", read))
	s.expect(s.admin, n.request(kmsg.Produce, 9), nil)
	unchanged := worker.fetch().(*kmsg.ShareFetchRequest)
	unchanged.Topics = nil
	s.expect(worker.conn, unchanged, denied)
	worker.reject(denied)
}
