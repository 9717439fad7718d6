package checker

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// Redrives is the workload of dead letters that are sent back. A queue's worker rejects records at
// random, while two operators redrive one letter, some or all, and often give up halfway. A consumer
// and another queue read Topic too, and must find each value at one offset only. The topic must keep
// all its records.
type Redrives struct {
	Topic Topic

	cluster Cluster
	dead    Topic
	audits  []*audit
	runs    runHistory
	letters []record
	drained bool
}

func (w *Redrives) queue() string     { return w.Topic.Name + "-redriven" }
func (w *Redrives) bystander() string { return w.Topic.Name + "-bystander" }

// Prepare implements Workload.
func (w *Redrives) Prepare(ctx context.Context, c Cluster) error {
	w.cluster, w.dead = c, Topic{Name: w.queue() + ".dead", Partitions: 1}
	for _, l := range w.Topic.ledgers() {
		w.audits = append(w.audits, &audit{ledger: l})
	}
	cl, err := client.Connect(ctx, client.Config{Brokers: c.Addrs})
	if err != nil {
		return err
	}
	defer cl.Close()
	for name, dead := range map[string]*string{w.queue(): &w.dead.Name, w.bystander(): nil} {
		settings := map[string]*string{queuemsg.Start: new("earliest"), queuemsg.Lock: new("2000"), queuemsg.DeadLetters: dead}
		if err := client.SetGroupSettings(ctx, cl, name, settings); err != nil {
			return fmt.Errorf("configure queue %s: %w", name, err)
		}
	}
	if err := w.dead.Create(ctx, c.Addrs); err != nil {
		return err
	}
	return w.Topic.Create(ctx, c.Addrs)
}

// Run implements Workload.
func (w *Redrives) Run(ctx context.Context) {
	var clients sync.WaitGroup
	defer clients.Wait()
	for _, a := range w.audits {
		clients.Go(func() {
			directFeed(a.ledger, w.cluster.Addrs).writeWhen(ctx, acksAll, func() bool { return rand.IntN(4) == 0 })
		})
		clients.Go(func() { follow(ctx, a.ledger, w.cluster.Addrs, func(r record) { a.observe("a reader", r) }) })
	}
	clients.Go(func() {
		w.work(ctx, w.bystander(), func(r *kgo.Record) kgo.AckStatus {
			w.audits[r.Partition].observe("another queue", recordOf(r))
			return kgo.AckAccept
		})
	})
	clients.Go(func() {
		w.work(ctx, w.queue(), func(r *kgo.Record) kgo.AckStatus {
			if w.runs.note(spot{r.Partition, r.Offset}, r.Value); rand.IntN(2) == 0 {
				return kgo.AckReject
			}
			return kgo.AckAccept
		})
	})
	for range 2 {
		clients.Go(func() {
			for notify.Sleep(ctx, rand.N(20*pace), nil) {
				_ = w.redriveAtRandom(ctx) // faults cause errors, and it is safe to repeat
			}
		})
	}
}

// work answers a queue's records until ctx ends, and says no goodbye.
func (w *Redrives) work(ctx context.Context, queue string, answer func(*kgo.Record) kgo.AckStatus) {
	var cl *kgo.Client
	if Persist(ctx, func() (err error) {
		cl, err = client.Connect(ctx, client.Config{Brokers: w.cluster.Addrs}, kgo.WithContext(ctx),
			kgo.ShareGroup(queue), kgo.ConsumeTopics(w.Topic.Name), kgo.FetchMaxWait(4*pace), kgo.RequestTimeoutOverhead(replyTimeout))
		return err
	}) != nil {
		return
	}
	defer cl.Close()
	for notify.Sleep(ctx, pace, nil) {
		for r := range cl.PollFetches(ctx).RecordsAll() {
			r.Ack(answer(r))
		}
	}
}

// operate runs an operator's program, which has connections of its own.
func (w *Redrives) operate(ctx context.Context, run func(*admin.Client) error) error {
	cl, err := client.Connect(ctx, client.Config{Brokers: w.cluster.Addrs}, client.OwnRequests(), kgo.RequestTimeoutOverhead(replyTimeout))
	if err != nil {
		return err
	}
	defer cl.Close()
	return run(admin.Wrap(cl))
}

func (w *Redrives) redriveAtRandom(ctx context.Context) error {
	ctx, giveUp := context.WithTimeout(ctx, 4*replyTimeout>>rand.IntN(10))
	defer giveUp()
	return w.operate(ctx, func(operator *admin.Client) (err error) {
		var opts admin.RedriveOptions
		switch rand.IntN(3) {
		case 0:
			opts.Count = 1 + rand.IntN(5)
		case 1:
			page, err := operator.DeadLetters(ctx, w.queue(), admin.LettersQuery{Outstanding: true})
			if len(page.Letters) == 0 {
				return err
			}
			opts.Letter = page.Letters[rand.IntN(len(page.Letters))].ID
		}
		_, err = operator.Redrive(ctx, w.queue(), opts)
		return err
	})
}

// Finish implements Workload.
func (w *Redrives) Finish(ctx context.Context) error {
	if err := finishEach(w.audits, func(a *audit) error {
		return directFeed(a.ledger, w.cluster.Addrs).finish(ctx, w.cluster, a)
	}); err != nil {
		return err
	}
	if err := w.drain(ctx); err != nil {
		return fmt.Errorf("queue %s did not finish: %w", w.queue(), err)
	}
	var err error
	w.letters, err = readLetters(ctx, w.dead, w.cluster.Addrs)
	w.drained = err == nil
	return err
}

// drain redrives, and has a worker accept, until the queue has neither work nor outstanding letters.
func (w *Redrives) drain(ctx context.Context) error {
	link := NewLink(w.cluster.Addrs...)
	defer link.Close()
	if err := Persist(ctx, func() error { return dismissMembers(link, w.queue()) }); err != nil {
		return err
	}
	life, end := context.WithCancel(ctx)
	var worker sync.WaitGroup
	defer worker.Wait()
	defer end()
	worker.Go(func() {
		w.work(life, w.queue(), func(r *kgo.Record) kgo.AckStatus {
			w.runs.note(spot{r.Partition, r.Offset}, r.Value)
			return kgo.AckAccept
		})
	})
	return Persist(ctx, func() error {
		return w.operate(ctx, func(operator *admin.Client) error {
			if _, err := operator.Redrive(ctx, w.queue(), admin.RedriveOptions{}); err != nil {
				return err
			}
			q, err := operator.Queue(ctx, w.queue())
			if err != nil {
				return err
			}
			if len(q.Partitions) < len(w.audits) || *q.Waiting+q.InFlight+q.Retrying+q.Owed > 0 || *q.Outstanding != 0 {
				return fmt.Errorf("in %d partitions, %d records are unfinished, and %d letters outstanding",
					len(q.Partitions), *q.Waiting+q.InFlight+q.Retrying, *q.Outstanding)
			}
			return nil
		})
	})
}

// Judge implements Workload.
func (w *Redrives) Judge() (v Verdict) {
	var originals []record
	for _, a := range w.audits {
		if v.Add(a.judge(a.copies()...)); a.final != nil {
			originals = append(originals, a.final.records...)
		}
	}
	if w.drained {
		v.Add(w.runs.judge(w.queue(), originals, w.letters))
	}
	return v
}

// runHistory has the places in which a queue has met each value.
type runHistory struct {
	mu    sync.Mutex
	spots map[string]map[spot]bool
}

func (h *runHistory) note(at spot, value []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.spots == nil {
		h.spots = map[string]map[spot]bool{}
	}
	if h.spots[string(value)] == nil {
		h.spots[string(value)] = map[spot]bool{}
	}
	h.spots[string(value)][at] = true
}

// judge takes all the dead letters of a queue that has nothing left to do or to send back. The queue
// must have met each value once, and once more for each of its letters.
func (h *runHistory) judge(queue string, originals, letters []record) (v Verdict) {
	deaths := map[string]int{}
	for _, l := range letters { // lapsed locks can end a record that no worker has seen
		partition, _ := strconv.Atoi(l.headers[queuemsg.DeadPartition])
		offset, _ := strconv.Atoi(l.headers[queuemsg.DeadOffset])
		h.note(spot{int32(partition), int64(offset)}, l.value)
		deaths[string(l.value)]++
	}
	for _, r := range originals {
		spots, died := h.spots[string(r.value)], deaths[string(r.value)]
		if len(spots) > 1+died {
			v.flag(Duplicated, "queue %s: %.30q has %d dead letters, yet came at %v", queue, r.value, died, spots)
		} else if len(spots) < 1+died {
			v.flag(Lost, "queue %s: %.30q has %d dead letters, yet came only at %v", queue, r.value, died, spots)
		}
	}
	v.DeadLetters = len(letters)
	return v
}
