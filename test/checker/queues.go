package checker

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

const (
	workersPerQueue = 2
	maxWorkerLife   = 10 * time.Second
	// maxBacklog is how many records of a partition may await their first delivery.
	// It bounds what is left for Finish, however slow the workers were.
	maxBacklog = 100
)

// Queues is the workload of work queues. Two share groups take the records of
// Topic, one of them in order per key. Their workers accept, release and reject
// at random, and are killed. The topic must keep all its records.
type Queues struct {
	Topic Topic

	cluster Cluster
	audits  []*audit
	queues  []*workQueue
}

type workQueue struct {
	*queueHistory
	dead    Topic
	letters []record
	drained bool
}

// Prepare implements Workload.
func (w *Queues) Prepare(ctx context.Context, c Cluster) error {
	w.cluster = c
	for _, l := range w.Topic.ledgers() {
		w.audits = append(w.audits, &audit{ledger: l})
	}
	cl, err := client.Connect(ctx, client.Config{Brokers: c.Addrs})
	if err != nil {
		return err
	}
	defer cl.Close()
	for _, order := range []string{"none", "key"} {
		name := w.Topic.Name + "-by-" + order
		q := &workQueue{queueHistory: newQueueHistory(name, order == "key"), dead: Topic{Name: name + ".dead", Partitions: 1}}
		w.queues = append(w.queues, q)
		if err := client.SetGroupSettings(ctx, cl, name, map[string]*string{
			queuemsg.Start: new("earliest"), queuemsg.Order: &order, queuemsg.DeadLetters: &q.dead.Name,
			queuemsg.Lock: new("2000"), queuemsg.Backoff: new("20"), queuemsg.MaxAttempts: new(strconv.Itoa(attemptLimit)),
		}); err != nil {
			return fmt.Errorf("configure queue %s: %w", name, err)
		}
		if err := q.dead.Create(ctx, c.Addrs); err != nil {
			return err
		}
	}
	return w.Topic.Create(ctx, c.Addrs)
}

// Run implements Workload.
func (w *Queues) Run(ctx context.Context) {
	var clients sync.WaitGroup
	defer clients.Wait()
	for _, a := range w.audits {
		clients.Go(func() {
			directFeed(a.ledger, w.cluster.Addrs).writeWhen(ctx, acksAll, func() bool { return w.backlog(a.ledger) < maxBacklog })
		})
	}
	for _, q := range w.queues {
		for range workersPerQueue {
			clients.Go(func() {
				for notify.Sleep(ctx, pace, nil) {
					life, kill := context.WithTimeout(ctx, rand.N(maxWorkerLife))
					w.work(life, q, randomVerdict)
					kill()
				}
			})
		}
	}
}

func (w *Queues) backlog(l *ledger) (most int) {
	l.mu.Lock()
	written := len(l.seen)
	l.mu.Unlock()
	for _, q := range w.queues {
		q.mu.Lock()
		most = max(most, written-q.begun[l.partition])
		q.mu.Unlock()
	}
	return most
}

func randomVerdict() kgo.AckStatus {
	switch n := rand.IntN(10); {
	case n < 6:
		return kgo.AckAccept
	case n < 9:
		return kgo.AckRelease
	}
	return kgo.AckReject
}

// work answers records until life ends, and says no goodbye.
func (w *Queues) work(life context.Context, q *workQueue, verdict func() kgo.AckStatus) {
	life, kill := context.WithCancel(life)
	defer kill()
	cl, err := client.Connect(life, client.Config{Brokers: w.cluster.Addrs}, q.dialer(life), kgo.WithContext(life),
		kgo.ShareGroup(q.name), kgo.ConsumeTopics(w.Topic.Name), kgo.FetchMaxWait(4*pace), kgo.RequestTimeoutOverhead(replyTimeout))
	if err != nil {
		return
	}
	defer cl.Close()
	for notify.Sleep(life, pace, nil) {
		for r := range cl.PollFetches(life).RecordsAll() {
			w.audits[r.Partition].observe("a worker", recordOf(r))
			r.Ack(verdict())
		}
	}
}

// Finish implements Workload.
func (w *Queues) Finish(ctx context.Context) error {
	if err := finishEach(w.audits, func(a *audit) error {
		return newIdempotentWriter(directFeed(a.ledger, w.cluster.Addrs)).finish(ctx, w.cluster, a)
	}); err != nil {
		return err
	}
	return finishEach(w.queues, func(q *workQueue) (err error) {
		if err := w.drain(ctx, q); err != nil {
			return fmt.Errorf("queue %s did not finish: %w", q.name, err)
		}
		q.letters, err = readLetters(ctx, q.dead, w.cluster.Addrs)
		q.drained = err == nil
		return err
	})
}

// readLetters returns all that a dead-letter topic of one partition has from its queue.
func readLetters(ctx context.Context, topic Topic, addrs []string) (letters []record, err error) {
	// A cut-off leader would serve too little, but could not take this write.
	dead := topic.ledgers()[0]
	last, err := directFeed(dead, addrs).writeLast(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s takes no writes: %w", dead.name, err)
	}
	all, err := readAll(ctx, dead, addrs, last)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read to its end: %w", dead.name, err)
	}
	for _, r := range all.records {
		if _, own := r.identify(dead.name); !own {
			letters = append(letters, r)
		}
	}
	return letters, nil
}

// drain has a worker accept what is left, until the brokers say that all of the
// final read is finished and no dead letter is owed.
func (w *Queues) drain(ctx context.Context, q *workQueue) error {
	link := NewLink(w.cluster.Addrs...)
	defer link.Close()
	if err := Persist(ctx, func() error { return dismissMembers(link, q.name) }); err != nil {
		return err
	}
	life, end := context.WithCancel(ctx)
	var worker sync.WaitGroup
	defer worker.Wait()
	defer end()
	worker.Go(func() {
		for notify.Sleep(life, pace, nil) {
			w.work(life, q, func() kgo.AckStatus { return kgo.AckAccept })
		}
	})
	for _, a := range w.audits {
		req := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{
			GroupID: q.name, Topics: []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: a.topic, Partitions: []int32{a.partition}}},
		}}}
		last := a.final.records[len(a.final.records)-1].offset
		if err := Persist(ctx, func() error {
			resp, err := call[*kmsg.DescribeShareGroupOffsetsResponse](link, req)
			if err == nil {
				err = link.failFor(resp.Groups[0].ErrorCode)
			}
			if err != nil {
				return err
			}
			p := resp.Groups[0].Topics[0].Partitions[0]
			if counts := queuemsg.CountsOf(&p.UnknownTags); p.StartOffset <= last || counts.Owed > 0 {
				return fmt.Errorf("%s is at %d of %d, with %+v", a.name, p.StartOffset, last+1, counts)
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// dismissMembers spares the wait for killed workers to lose their partitions.
func dismissMembers(link *Link, group string) error {
	resp, err := call[*kmsg.ShareGroupDescribeResponse](link, &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{group}})
	if err != nil || resp.Groups[0].ErrorCode == kerr.GroupIDNotFound.Code {
		return err
	}
	for _, m := range resp.Groups[0].Members {
		leave := &kmsg.ShareGroupHeartbeatRequest{GroupID: group, MemberID: m.MemberID, MemberEpoch: -1}
		if _, err := call[*kmsg.ShareGroupHeartbeatResponse](link, leave); err != nil {
			return err
		}
	}
	return link.failFor(resp.Groups[0].ErrorCode)
}

// Judge implements Workload.
func (w *Queues) Judge() (v Verdict) {
	var partitions [][]record
	for _, a := range w.audits {
		v.Add(a.judge(a.copies()...))
		if a.final != nil {
			partitions = append(partitions, a.final.records)
		}
	}
	for _, q := range w.queues {
		if q.drained {
			v.Add(q.judge(partitions, q.letters))
		}
	}
	return v
}
