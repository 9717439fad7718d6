package system

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

const (
	jobsTopic = "jobs"
	jobKeys   = 12 // job n has the key n%jobKeys
	deadTopic = "dead"
)

func poisoned(job int) bool { return job%7 == 0 }

// jobBook is what the workers of one queue have seen.
type jobBook struct {
	t         *testing.T
	mu        sync.Mutex
	seen      map[int]bool
	confirmed map[int]bool
}

// see checks the order, and returns the verdict on an attempt.
func (b *jobBook) see(value []byte, attempt int) (job int, verdict kgo.AckStatus) {
	job, _ = strconv.Atoi(string(value))
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.seen[job] = true; job >= jobKeys && !b.seen[job-jobKeys] {
		b.t.Errorf("job %d came before job %d", job, job-jobKeys)
	}
	switch {
	case job%5 == 0 && attempt == 1:
		return job, kgo.AckRelease
	case poisoned(job):
		return job, kgo.AckReject
	}
	return job, kgo.AckAccept
}

func (b *jobBook) confirm(jobs []int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, job := range jobs {
		if b.confirmed[job] {
			b.t.Errorf("job %d was delivered again after a confirmed acknowledgement", job)
		}
		b.confirmed[job] = true
	}
}

func (b *jobBook) count() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.seen)
}

// mortalWorker is franz-go's share consumer. When ctx ends its connections are
// cut, as if its process had been killed.
func (c *cluster) mortalWorker(ctx context.Context, queue string, book *jobBook) {
	var refused atomic.Bool
	cl := c.newClient(kgo.ShareGroup(queue), kgo.ConsumeTopics(jobsTopic), kgo.FetchMaxWait(50*time.Millisecond), kgo.WithContext(ctx),
		kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) { refused.CompareAndSwap(false, !results.Ok()) }),
		kgo.Dialer(func(dialing context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(dialing, network, addr)
			if err == nil {
				context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return conn, err
		}))
	for ctx.Err() == nil {
		var finished []int
		for r := range cl.PollFetches(ctx).RecordsAll() {
			job, verdict := book.see(r.Value, int(r.DeliveryCount()))
			if r.Ack(verdict); verdict != kgo.AckRelease {
				finished = append(finished, job)
			}
		}
		if cl.FlushAcks(ctx) == nil && !refused.Swap(false) && ctx.Err() == nil {
			book.confirm(finished)
		}
	}
}

func (c *cluster) coordinator(queue string) (found *kgo.Broker) {
	wait.For(c.t, "a coordinator", func() bool {
		var err error
		found, err = client.Coordinator(c.t.Context(), c.client, queue)
		return err == nil
	})
	return found
}

// expel spares the test the 45 s for which a dead member keeps its partitions.
func (c *cluster) expel(queue string) {
	wait.For(c.t, "the members to leave", func() bool {
		resp, err := (&kmsg.ShareGroupDescribeRequest{GroupIDs: []string{queue}}).RequestWith(c.t.Context(), c.coordinator(queue))
		if err != nil || resp.Groups[0].ErrorCode != 0 {
			return false
		}
		for _, m := range resp.Groups[0].Members {
			_, _ = (&kmsg.ShareGroupHeartbeatRequest{GroupID: queue, MemberID: m.MemberID, MemberEpoch: -1}).RequestWith(c.t.Context(), c.coordinator(queue))
		}
		return len(resp.Groups[0].Members) == 0
	})
}

// unfinished counts a queue's records and dead letters that are still open.
func (c *cluster) unfinished(queue string) (open int64, known bool) {
	req := kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: queue}}}
	resp, err := req.RequestWith(c.t.Context(), c.coordinator(queue))
	if err != nil || len(resp.Groups[0].Topics) == 0 {
		return 0, false
	}
	for _, p := range resp.Groups[0].Topics[0].Partitions {
		if open += p.Lag + queuemsg.CountsOf(&p.UnknownTags).Owed; p.Lag < 0 {
			return 0, false
		}
	}
	return open, true
}

// TestQueuesOutlastKills kills each broker in turn, and a worker with it, while
// two ordered queues retry and bury records: one with the SDK, one with franz-go.
func TestQueuesOutlastKills(t *testing.T) {
	t.Parallel()
	const perRound = 240
	c := startCluster(t, 3)
	c.createTopic(jobsTopic, 3)
	c.createTopic(deadTopic, 2)
	books := map[string]*jobBook{}
	for _, queue := range []string{"sdk", "kgo"} {
		books[queue] = &jobBook{t: t, seen: map[int]bool{}, confirmed: map[int]bool{}}
		if err := client.SetGroupSettings(t.Context(), c.client, queue, map[string]*string{
			queuemsg.Start: new("earliest"), queuemsg.Order: new("key"), queuemsg.Backoff: new("5"),
			queuemsg.MaxAttempts: new("100"), queuemsg.DeadLetters: new(deadTopic), queuemsg.Lock: new("2000"),
		}); err != nil {
			t.Fatal(err)
		}
	}
	ctx, stop := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	hire := func() (kill func()) {
		life, kill := context.WithCancel(ctx)
		workers.Go(func() { c.mortalWorker(life, "kgo", books["kgo"]) })
		return kill
	}
	workers.Go(func() {
		cfg := worker.Config{Brokers: c.Addrs(), Queue: "sdk", Topics: []string{jobsTopic}, Concurrency: 4}
		if err := worker.Run(ctx, cfg, func(_ context.Context, r worker.Record) error {
			_, verdict := books["sdk"].see(r.Value, r.Attempt)
			return map[kgo.AckStatus]error{kgo.AckRelease: errors.New("again"), kgo.AckReject: worker.Permanent(errors.New("never"))}[verdict]
		}); err != nil {
			t.Error(err)
		}
	})

	jobs, killWorker := 0, hire()
	reach := func(n int) {
		wait.For(t, "the workers to get on", func() bool { return min(books["sdk"].count(), books["kgo"].count()) >= n })
	}
	for _, id := range c.IDs() {
		var records []*kgo.Record
		for ; len(records) < perRound; jobs++ {
			records = append(records, &kgo.Record{Topic: jobsTopic, Partition: int32(jobs % 3), Key: []byte{byte(jobs % jobKeys)}, Value: []byte(strconv.Itoa(jobs))})
		}
		if err := c.client.ProduceSync(ctx, records...).FirstErr(); err != nil {
			t.Fatal(err)
		}
		reach(jobs - perRound + jobKeys)
		c.Kill(id)
		reach(jobs - perRound/2)
		killWorker()
		c.expel("kgo")
		killWorker = hire()
		c.Restart(id)
		c.await(jobsTopic, "replicas in sync", inSync)
	}
	reach(jobs)
	for queue := range books {
		wait.For(t, queue+" to finish", func() bool { open, known := c.unfinished(queue); return known && open == 0 })
	}

	var want []int
	for job := range jobs {
		if poisoned(job) {
			want = append(want, job)
		}
	}
	letters := c.deadLetters(len(books) * len(want))
	for queue := range books {
		if slices.Sort(letters[queue]); !slices.Equal(letters[queue], want) {
			t.Errorf("queue %s has the dead letters %v, want %v", queue, letters[queue], want)
		}
	}
	if confirmed := books["kgo"].confirmedCount(); confirmed < jobs/2 {
		t.Errorf("only %d acknowledgements were confirmed", confirmed)
	}
}

func (b *jobBook) confirmedCount() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.confirmed)
}

// deadLetters returns the jobs in the dead-letter topic, which must have so many, by queue.
func (c *cluster) deadLetters(want int) map[string][]int {
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	defer cancel()
	letters, ends, reader := map[string][]int{}, map[int32]int64{}, c.newClient(kgo.ConsumeTopics(deadTopic))
	for read := 0; read < want && ctx.Err() == nil; {
		reader.PollFetches(ctx).EachPartition(func(p kgo.FetchTopicPartition) {
			ends[p.Partition] = max(ends[p.Partition], p.HighWatermark)
			for _, r := range p.Records {
				job, _ := strconv.Atoi(string(r.Value))
				queue := string(r.Headers[0].Value)
				letters[queue], read = append(letters[queue], job), read+1
			}
		})
	}
	if total := ends[0] + ends[1]; total != int64(want) {
		c.t.Errorf("there are %d dead letters, want %d", total, want)
	}
	return letters
}
