package checker

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/routing"
)

// Misrouted is a delivery of a record that does not match its queue's bindings, or has expired.
const Misrouted Kind = "misrouted"

// copiesPerJob records in a row share a job id, and go to different partitions.
const copiesPerJob = 3

// Routed is the workload of bindings, job ids and expiry. A queue with the name of Topic is bound to
// some of its records. Of those with one id that match and have not expired, exactly one must be
// delivered, as often as its workers release it or are killed.
type Routed struct {
	Topic Topic

	cluster Cluster

	mu      sync.Mutex
	found   Verdict
	owed    map[string]bool   // the ids of acknowledged records that can run
	ran     map[string]string // the partition and offset that was delivered for each id
	last    map[int32]int64   // the highest acknowledged offset
	drained bool
}

// Prepare implements Workload.
func (w *Routed) Prepare(ctx context.Context, c Cluster) error {
	w.cluster, w.owed, w.ran, w.last = c, map[string]bool{}, map[string]string{}, map[int32]int64{}
	cl, err := client.Connect(ctx, client.Config{Brokers: c.Addrs})
	if err != nil {
		return err
	}
	defer cl.Close()
	if err := client.SetGroupSettings(ctx, cl, w.Topic.Name, map[string]*string{
		queuemsg.Start: new("earliest"), queuemsg.Lock: new("2000"), queuemsg.MaxAttempts: new("10000"),
		queuemsg.Bindings: new("order.*.eu"), queuemsg.JobIDWindow: new("604800000"),
	}); err != nil {
		return fmt.Errorf("configure queue %s: %w", w.Topic.Name, err)
	}
	return w.Topic.Create(ctx, c.Addrs)
}

// Run implements Workload.
func (w *Routed) Run(ctx context.Context) {
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for serial := 0; notify.Sleep(ctx, pace, nil); {
			serial = w.write(ctx, serial)
		}
	})
	for notify.Sleep(ctx, pace, nil) {
		life, kill := context.WithTimeout(ctx, rand.N(maxWorkerLife))
		w.work(life, func() kgo.AckStatus { return min(randomVerdict(), kgo.AckRelease) })
		kill()
	}
}

// write sends records until ctx ends, or it cannot connect. It returns the next serial number.
func (w *Routed) write(ctx context.Context, serial int) int {
	cl, err := client.Connect(ctx, client.Config{Brokers: w.cluster.Addrs}, kgo.WithContext(ctx), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.RequestTimeoutOverhead(replyTimeout), kgo.MaxBufferedRecords(maxBacklog))
	if err != nil {
		return serial
	}
	var sends sync.WaitGroup
	defer sends.Wait()
	defer cl.Close()
	for ; notify.Sleep(ctx, pace, nil); serial++ {
		id, key, expires := strconv.Itoa(serial/copiesPerJob), "order.paid.eu", "9000000000000"
		r := &kgo.Record{Topic: w.Topic.Name, Partition: int32(serial) % w.Topic.Partitions, Key: []byte(id)}
		switch rand.IntN(4) { // the value says why a record must not run
		case 0:
			key, r.Value = "order.paid.us", []byte("does not match")
		case 1:
			expires, r.Value = "1000000000000", []byte("has expired")
		}
		r.Headers = []kgo.RecordHeader{{Key: routing.KeyHeader, Value: []byte(key)}, {Key: queuemsg.JobID, Value: r.Key}, {Key: queuemsg.ExpiresAt, Value: []byte(expires)}}
		sends.Add(1)
		cl.Produce(ctx, r, func(r *kgo.Record, err error) {
			defer sends.Done()
			w.mu.Lock()
			defer w.mu.Unlock()
			if err != nil {
				w.found.Unknown++
				return
			}
			w.found.Acknowledged++
			w.owed[id], w.last[r.Partition] = w.owed[id] || r.Value == nil, max(w.last[r.Partition], r.Offset)
		})
	}
	return serial
}

// work answers records until life ends, and says no goodbye.
func (w *Routed) work(life context.Context, verdict func() kgo.AckStatus) {
	dial := kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: replyTimeout}).DialContext(ctx, network, addr)
		if err == nil {
			context.AfterFunc(life, func() { _ = conn.Close() })
		}
		return conn, err
	})
	cl, err := client.Connect(life, client.Config{Brokers: w.cluster.Addrs}, dial, kgo.WithContext(life),
		kgo.ShareGroup(w.Topic.Name), kgo.ConsumeTopics(w.Topic.Name), kgo.FetchMaxWait(4*pace), kgo.RequestTimeoutOverhead(replyTimeout))
	if err != nil {
		return
	}
	defer cl.Close()
	for notify.Sleep(life, pace, nil) {
		for r := range cl.PollFetches(life).RecordsAll() {
			w.observe(r)
			r.Ack(verdict())
		}
	}
}

func (w *Routed) observe(r *kgo.Record) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.found.Deliveries++
	id, at := string(r.Key), fmt.Sprintf("%s-%d at %d", r.Topic, r.Partition, r.Offset)
	switch first, ran := w.ran[id]; {
	case r.Value != nil:
		w.found.flag(Misrouted, "%s was delivered, though it %s", at, r.Value)
	case ran && first != at:
		w.found.flag(Duplicated, "%s was delivered, though job %s had run from %s", at, id, first)
	default:
		w.ran[id] = at
	}
}

// Finish implements Workload.
func (w *Routed) Finish(ctx context.Context) error {
	link := NewLink(w.cluster.Addrs...)
	defer link.Close()
	if err := Persist(ctx, func() error { return dismissMembers(link, w.Topic.Name) }); err != nil {
		return err
	}
	life, end := context.WithCancel(ctx)
	var worker sync.WaitGroup
	defer worker.Wait()
	defer end()
	worker.Go(func() {
		for notify.Sleep(life, pace, nil) {
			w.work(life, func() kgo.AckStatus { return kgo.AckAccept })
		}
	})
	for index, last := range w.last {
		req := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{
			GroupID: w.Topic.Name, Topics: []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: w.Topic.Name, Partitions: []int32{index}}},
		}}}
		if err := Persist(ctx, func() error {
			resp, err := call[*kmsg.DescribeShareGroupOffsetsResponse](link, req)
			if err == nil {
				err = link.failFor(resp.Groups[0].ErrorCode)
			}
			if err == nil && resp.Groups[0].Topics[0].Partitions[0].StartOffset <= last {
				err = fmt.Errorf("it is at %d of %d", resp.Groups[0].Topics[0].Partitions[0].StartOffset, last+1)
			}
			return err
		}); err != nil {
			return fmt.Errorf("queue %s did not finish partition %d: %w", w.Topic.Name, index, err)
		}
	}
	w.drained = true
	return nil
}

// Judge implements Workload.
func (w *Routed) Judge() Verdict {
	for id, owed := range w.owed {
		if _, ran := w.ran[id]; owed && !ran && w.drained {
			w.found.flag(Skipped, "%s has finished, and job %s never ran", w.Topic.Name, id)
		}
	}
	w.found.ByTopic = map[string]int{w.Topic.Name: w.found.Acknowledged}
	return w.found
}
