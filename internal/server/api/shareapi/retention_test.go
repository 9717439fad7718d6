package shareapi_test

import (
	"bytes"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// journal is the log of a cluster's brokers.
type journal struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func startWithJournal(t *testing.T) (*broker.Cluster, *journal) {
	j := new(journal)
	return brokertest.StartWith(t, broker.ClusterConfig{Logger: slog.New(slog.NewTextHandler(j, nil))}), j
}

func (j *journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(line)
}

func (j *journal) await(t testing.TB, want string) {
	t.Helper()
	wait.For(t, "the log to say "+want, func() bool {
		j.mu.Lock()
		defer j.mu.Unlock()
		return strings.Contains(j.text.String(), want)
	})
}

func (f *fixture) alter(topic, setting, value string) {
	f.Helper()
	altered, err := kadm.NewClient(f.client()).AlterTopicConfigs(f.ctx, []kadm.AlterConfig{{Name: setting, Value: &value}}, topic)
	f.must(err)
	f.must(altered[0].Err)
}

// createOn makes a topic whose one replica is on a given broker.
func (f *fixture) createOn(node int32, topic string) {
	f.Helper()
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: topic, NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{node}}},
	}}
	f.code("creating "+topic, ask[*kmsg.CreateTopicsResponse](f, f.cl, req).Topics[0].ErrorCode, nil)
}

// startPast waits for a topic's start to pass an offset, and returns it.
func (f *fixture) startPast(topic string, offset int64) (start int64) {
	f.Helper()
	admin := kadm.NewClient(f.client())
	wait.For(f, "retention", func() bool {
		starts, err := admin.ListStartOffsets(f.ctx, topic)
		found, _ := starts.Lookup(topic, 0)
		start = found.Offset
		return err == nil && found.Err == nil && start > offset
	})
	return start
}

func (f *fixture) expectStart(after, want int64) {
	f.Helper()
	if start := f.startPast(f.name, after); start != want {
		f.Fatalf("retention moved the start to %d, want %d", start, want)
	}
}

func (f *fixture) awaitCounts(what string, done func(queuemsg.Counts) bool) {
	f.Helper()
	wait.For(f, what, func() bool { _, _, counts := f.describe(); return done(counts) })
}

func TestRetention(t *testing.T) {
	t.Parallel()
	cluster, log := startWithJournal(t)
	for name, test := range map[string]func(*fixture){
		"by age waits":               testAgeWaits,
		"ends its wait with a queue": testDeletedQueueHoldsNothing,
		"by size is counted":         testSizeIsCounted,
		"by request is counted":      func(f *fixture) { testDeletionIsCounted(f, log) },
		"before a seek is no loss":   testSeekBelowTheStart,
		"spares dead letters":        testLettersStay,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, cluster))
		})
	}
}

func testAgeWaits(f *fixture) {
	f.produce(f.cl, "abcde")
	m := f.join()
	m.take("0", "1", "2", "3")
	m.ack(nil, kgo.AckAccept, 0, 1, 3)
	m.close()
	f.alter(f.name, "retention.ms", "1")
	f.expectStart(0, 2)
	f.awaitCounts("the hold to show", func(c queuemsg.Counts) bool { return c.Held == 3 })

	m = f.join()
	m.expect("2'", "4")
	m.ack(nil, kgo.AckAccept, 2, 4)
	f.expectStart(2, 5)
	if _, _, counts := f.describe(); counts != (queuemsg.Counts{}) {
		f.Errorf("%+v", counts)
	}
}

func testDeletedQueueHoldsNothing(f *fixture) {
	f.produce(f.cl, "ab")
	f.code("a seek", f.seek(1).ErrorCode, nil)
	f.alter(f.name, "retention.ms", "1")
	f.expectStart(0, 1)
	deleted, err := kadm.NewClient(f.cl).DeleteGroup(f.ctx, f.name)
	f.must(err)
	f.must(deleted.Err)
	f.expectStart(1, 2)
}

func testSizeIsCounted(f *fixture) {
	f.code("a seek", f.seek(0).ErrorCode, nil)
	f.alter(f.name, "segment.bytes", "1024")
	for range 4 {
		f.produce(f.cl, strings.Repeat("k", 60))
	}
	f.alter(f.name, "retention.bytes", "1")
	start := f.startPast(f.name, 0)
	f.awaitCounts("the loss to show", func(c queuemsg.Counts) bool { return c.Lost == start })
}

func (f *fixture) deleteRecords(before int64) {
	f.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(f.name, 0, before, -1)
	deleted, err := kadm.NewClient(f.cl).DeleteRecords(f.ctx, offsets)
	f.must(err)
	f.must(deleted.Error())
}

func testDeletionIsCounted(f *fixture, log *journal) {
	f.produce(f.cl, "abcdefg")
	m := f.join()
	m.take("0", "1", "2")
	m.ack(nil, kgo.AckAccept, 0, 2)
	m.close()
	f.deleteRecords(6)
	log.await(f, "group="+f.name+" partition="+f.name+"-0 offsets=4")
	f.join().expect("6")
	if _, _, counts := f.describe(); counts.Lost != 4 {
		f.Errorf("%+v", counts)
	}
}

func testSeekBelowTheStart(f *fixture) {
	f.produce(f.cl, "abc")
	f.deleteRecords(2)
	f.code("a seek", f.seek(0).ErrorCode, nil)
	m := f.join()
	m.expect("2")
	m.ack(nil, kgo.AckAccept, 2)
	if _, _, counts := f.describe(); counts.Lost != 0 {
		f.Errorf("%+v", counts)
	}
}

func testLettersStay(f *fixture) {
	bury := func(letters string) string {
		f.configure(queuemsg.DeadLetters, letters)
		f.produce(f.cl, "a")
		start, _, _ := f.describe()
		m := f.join()
		m.take(strconv.FormatInt(start, 10))
		m.ack(nil, kgo.AckReject, start)
		f.awaitCounts("the letter", func(c queuemsg.Counts) bool { return c.Owed == 0 })
		return letters
	}
	f.code("a seek", f.seek(0).ErrorCode, nil)
	if got := f.setting(bury(f.name+".new"), "retention.ms"); got != "-1" {
		f.Errorf("a new topic has retention.ms=%s", got)
	}

	// One broker looks at these three, so it has seen the others once it changes the last.
	mixed, chosen, old := f.name+".mixed", f.name+".chosen", f.name+".old"
	for _, name := range []string{mixed, chosen, old} {
		f.createOn(1, name) // without settings, as the first release did
	}
	f.write(mixed, 0, 1)
	f.alter(chosen, "retention.ms", "1")
	bury(mixed)
	f.startPast(bury(chosen), 0)
	bury(old)
	wait.For(f, "the old topic to keep its letters", func() bool { return f.setting(old, "retention.ms") == "-1" })
	if got := f.setting(mixed, "retention.ms"); got != "604800000" {
		f.Errorf("a topic with records of its own got retention.ms=%s", got)
	}
}

func (f *fixture) setting(topic, name string) string {
	settings, _ := admin.Wrap(f.cl).TopicSettings(f.ctx, topic)
	for _, s := range settings {
		if s.Name == name {
			return s.Value
		}
	}
	return ""
}

func TestRetentionWaitsForALetterThroughARestart(t *testing.T) {
	t.Parallel()
	f := newFixture(t, brokertest.Start(t), queuemsg.DeadLetters, "dead")
	f.produce(f.cl, "abc")
	first := f.topic().Partitions[0].Leader
	other := first%3 + 1
	f.createOn(other, "dead")
	f.must(f.cluster.StopNode(other)) // so the letter stays owed
	m := f.join()
	m.take("0", "1", "2")
	m.ack(nil, kgo.AckAccept, 0, 2)
	m.ack(nil, kgo.AckReject, 1)
	m.close()
	f.must(f.cluster.StopNode(first))
	f.must(f.cluster.StartNode(f.ctx, first))
	f.alter(f.name, "retention.ms", "1")
	f.expectStart(0, 1)

	f.must(f.cluster.StartNode(f.ctx, other))
	f.expectStart(1, 3)
	letters := f.client(kgo.ConsumeTopics("dead")).PollFetches(f.ctx).Records()
	if len(letters) != 1 || string(letters[0].Key) != "b" {
		t.Errorf("the letters are %v", letters)
	}
}

func TestRetentionKeepsRecordsWhileItCannotAsk(t *testing.T) {
	t.Parallel()
	cluster, log := startWithJournal(t)
	f := newFixture(t, cluster)
	f.createOn(1, "lone")
	f.alter("lone", "retention.ms", "1")
	f.must(cluster.StopNode(2))
	f.must(cluster.StopNode(3))
	f.must(f.client(kgo.DisableIdempotentWrite()).ProduceSync(f.ctx, &kgo.Record{Topic: "lone"}).FirstErr())
	log.await(t, "keeping expired records")
	if start := f.startPast("lone", -1); start != 0 {
		t.Fatalf("the start moved to %d", start)
	}
	f.must(cluster.StartNode(f.ctx, 2))
	f.startPast("lone", 0)
}
