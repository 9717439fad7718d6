package release

import (
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/rig/wait"
)

const (
	queueName    = "mailer"
	jobsTopic    = "jobs"
	lettersTopic = "jobs.dead"
	backoff      = 7 * 24 * time.Hour // the longest there is
)

type queue struct {
	Settings map[string]string
	Dead     int64
	Retrying []int64 // offsets that have failed once
	Waiting  []int64 // offsets that no worker has had
}

func (c *cluster) addJob(want *contents, key string) *kgo.Record {
	r := newRecord(jobsTopic, 0, key, "job")
	c.produce(c.raw, r)
	want.note(r, false)
	return r
}

// work is a worker until handle returns false.
func (c *cluster) work(handle func(*kgo.Record) (more bool)) {
	cl := c.client(kgo.ShareGroup(queueName), kgo.ConsumeTopics(jobsTopic))
	defer cl.Close()
	for more := true; more; {
		fetches := cl.PollFetches(c.ctx)
		must(c.t, fetches.Err())
		for r := range fetches.RecordsAll() {
			more = handle(r)
		}
		must(c.t, cl.FlushAcks(c.ctx))
	}
}

func (c *cluster) writeQueue(want *contents, round int) {
	q, ms := &want.Queue, fmt.Sprint(backoff.Milliseconds())
	q.Settings = map[string]string{
		queuemsg.Start: "earliest", queuemsg.Isolation: "read_committed", queuemsg.DeadLetters: lettersTopic,
		queuemsg.Backoff: ms, queuemsg.MaxBackoff: ms, queuemsg.MaxAttempts: fmt.Sprint(7 + round),
	}
	must(c.t, client.PrepareQueue(c.ctx, c.raw, queueName, q.Settings))
	verdicts := map[string]kgo.AckStatus{"accept": kgo.AckAccept, "release": kgo.AckRelease, "reject": kgo.AckReject}
	c.addJob(want, "accept")
	q.Retrying = append(q.Retrying, c.addJob(want, "release").Offset)
	rejected, last := c.addJob(want, "reject"), c.addJob(want, "accept")
	c.work(func(r *kgo.Record) bool {
		r.Ack(verdicts[string(r.Key)])
		return r.Offset != last.Offset
	})

	letter := newRecord(lettersTopic, 0, "reject", "job")
	letter.Offset, letter.Headers = q.Dead, []kgo.RecordHeader{
		header(queuemsg.DeadQueue, queueName), header(queuemsg.DeadTopic, jobsTopic), header(queuemsg.DeadPartition, 0),
		header(queuemsg.DeadOffset, rejected.Offset), header(queuemsg.DeadAttempts, 1), header(queuemsg.DeadCause, "rejected"),
		header(queuemsg.DeadTime, recordTime.UnixMilli()),
	}
	want.note(letter, false)
	q.Dead++
	c.awaitQueue(*q)
}

func (c *cluster) writeBacklog(want *contents) {
	want.Queue.Waiting = []int64{c.addJob(want, "waiting").Offset, c.addJob(want, "waiting").Offset}
}

// awaitQueue counts the retrying records with those waiting, which they become in a week.
func (c *cluster) awaitQueue(q queue) (report admin.QueueReport) {
	wait.For(c.t, fmt.Sprintf("the queue to be %+v", q), func() bool {
		var err error
		report, err = admin.Wrap(c.raw).Queue(c.ctx, queueName)
		return err == nil && report.Waiting != nil && *report.Waiting+report.Retrying == int64(len(q.Waiting)+len(q.Retrying)) &&
			report.Dead == q.Dead && report.Owed == 0
	})
	return report
}

func (c *cluster) checkQueue(want *contents) {
	q := want.Queue
	report, set := c.awaitQueue(q), map[string]string{}
	for _, name := range report.Changed {
		set[name] = report.Settings[name]
	}
	same(c.t, "the queue's settings", set, q.Settings)
	same(c.t, "the queue's start", report.Partitions[0].Start, q.Retrying[0])

	attempts, got := map[int64]int32{}, map[int64]int32{}
	for _, offset := range q.Waiting {
		attempts[offset] = 1
	}
	awaited := maps.Clone(attempts)
	for _, offset := range q.Retrying {
		// The back-off began a moment after Written.
		if age := time.Since(want.Written); age > backoff+waitTimeout {
			attempts[offset], awaited[offset] = 2, 2
		} else if age > backoff-waitTimeout {
			attempts[offset] = 2
		}
	}
	c.work(func(r *kgo.Record) bool {
		got[r.Offset] = r.DeliveryCount()
		delete(awaited, r.Offset)
		return len(awaited) > 0
	})
	for offset, attempt := range got {
		same(c.t, fmt.Sprintf("the attempt at job %d (0 for none)", offset), attempt, attempts[offset])
	}
}
