package checker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/worker"
)

// What a handler of the Retried workload does with a job. The job's value is that word and a number.
const (
	succeeds = "succeeds"
	defers   = "defers" // asks for a delay that outlasts the run
	fails    = "fails"
	hangs    = "hangs"
)

// operatorsAttempts is the limit that the operator sets, over that of the workers' code.
const operatorsAttempts = 2

// Retried is the workload of package worker. Workers that rank two topics are restarted at random.
// Their handlers succeed, put a job off for days, fail, or run into their time limit. Every job
// must run, however many wait, and a dead one must have its last error in its letter.
type Retried struct {
	Queue string

	cluster Cluster

	mu      sync.Mutex
	found   Verdict
	jobs    map[string]*retriedJob // by value
	letters map[int64]bool         // the offsets that have been read
}

type retriedJob struct {
	acknowledged  bool
	runs, letters int
	lastAttempt   int
	// suspect is set once an attempt has run again. Only a job whose locks are lost time after time
	// is charged for that, and so fails without its handler's delay or error.
	suspect bool
}

func (w *Retried) topics() []string { return []string{w.Queue + "-urgent", w.Queue + "-bulk"} }
func (w *Retried) dead() string     { return w.Queue + ".dead" }

// job needs mu.
func (w *Retried) job(value string) *retriedJob {
	if w.jobs == nil {
		w.jobs, w.letters = map[string]*retriedJob{}, map[int64]bool{}
	}
	if w.jobs[value] == nil {
		w.jobs[value] = new(retriedJob)
	}
	return w.jobs[value]
}

// Prepare implements Workload.
func (w *Retried) Prepare(ctx context.Context, c Cluster) error {
	w.cluster = c
	cl, err := client.Connect(ctx, client.Config{Brokers: c.Addrs})
	if err != nil {
		return err
	}
	defer cl.Close()
	err = client.SetGroupSettings(ctx, cl, w.Queue, map[string]*string{
		queuemsg.Start: new("earliest"), queuemsg.DeadLetters: new(w.dead()), queuemsg.MaxAttempts: new(strconv.Itoa(operatorsAttempts)),
	})
	for _, name := range append(w.topics(), w.dead()) {
		err = errors.Join(err, Topic{Name: name, Partitions: 1}.Create(ctx, c.Addrs))
	}
	return err
}

// Run implements Workload.
func (w *Retried) Run(ctx context.Context) {
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for serial := 0; notify.Sleep(ctx, pace, nil); {
			serial = w.write(ctx, serial)
		}
	})
	for notify.Sleep(ctx, pace, nil) {
		life, stop := context.WithTimeout(ctx, rand.N(maxWorkerLife))
		w.work(life)
		stop()
	}
}

// write sends jobs until ctx ends, or it cannot connect. It returns the next serial number.
func (w *Retried) write(ctx context.Context, serial int) int {
	cl, err := client.Connect(ctx, client.Config{Brokers: w.cluster.Addrs}, kgo.WithContext(ctx),
		kgo.RequestTimeoutOverhead(replyTimeout), kgo.MaxBufferedRecords(maxBacklog))
	if err != nil {
		return serial
	}
	var sends sync.WaitGroup
	defer sends.Wait()
	defer cl.Close()
	for ; notify.Sleep(ctx, 4*pace, nil); serial++ {
		value := fmt.Sprint([]string{succeeds, defers, fails, hangs}[serial%4], " ", serial)
		sends.Add(1)
		cl.Produce(ctx, &kgo.Record{Topic: w.topics()[rand.IntN(2)], Value: []byte(value)}, func(_ *kgo.Record, err error) {
			defer sends.Done()
			w.mu.Lock()
			defer w.mu.Unlock()
			if w.job(value).acknowledged = err == nil; err == nil {
				w.found.Acknowledged++
			} else {
				w.found.Unknown++
			}
		})
	}
	return serial
}

func (w *Retried) work(life context.Context) {
	cfg := worker.Config{
		Brokers: w.cluster.Addrs, Queue: w.Queue, Topics: w.topics(), Priority: w.topics(),
		Concurrency: 512, // so that a job runs alone only after several lost locks
		Timeout:     pace, DrainTimeout: time.Second, MaxAttempts: 1000, Backoff: pace, Lock: 2 * time.Second, OnError: func(error) {},
	}
	_ = worker.Run(life, cfg, func(ctx context.Context, r worker.Record) error { // a fault may keep it from starting
		w.observeRun(string(r.Value), r.Attempt)
		switch kindOf(string(r.Value)) {
		case succeeds:
			return nil
		case defers:
			return worker.RetryAfter(errors.New("not yet"), queuemsg.MaxDelay)
		case hangs:
			<-ctx.Done()
		}
		return errors.New(errorOf(string(r.Value), r.Attempt))
	})
}

func kindOf(value string) string {
	kind, _, _ := strings.Cut(value, " ")
	return kind
}

func errorOf(value string, attempt int) string { return fmt.Sprint(value, " in attempt ", attempt) }

func (w *Retried) observeRun(value string, attempt int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	j := w.job(value)
	j.suspect = j.suspect || attempt <= j.lastAttempt
	j.runs, j.lastAttempt = j.runs+1, max(j.lastAttempt, attempt)
	switch w.found.Deliveries++; {
	case attempt > operatorsAttempts:
		w.found.flag(Redelivered, "%s: job %q got attempt %d, past the operator's limit", w.Queue, value, attempt)
	case attempt > 1 && kindOf(value) == defers && !j.suspect:
		w.found.flag(Early, "%s: job %q came back before the delay that its handler chose", w.Queue, value)
	}
}

func (w *Retried) observeLetter(offset int64, value, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	j, kind := w.job(value), kindOf(value)
	if w.letters[offset] {
		return
	}
	w.letters[offset] = true
	w.found.DeadLetters++
	switch j.letters++; {
	case j.letters > 1:
		w.found.flag(Duplicated, "%s: job %q has several dead letters", w.Queue, value)
	case j.suspect:
	case kind == succeeds, kind == defers:
		w.found.flag(Revived, "%s: job %q has a dead letter, with %q", w.Queue, value, text)
	case !strings.HasSuffix(text, errorOf(value, operatorsAttempts)) && !strings.HasPrefix(text, worker.ErrTimeout.Error()):
		w.found.flag(Garbled, "%s: the letter of job %q has %q, which is not its last error", w.Queue, value, text)
	}
}

// unfinished names a job that has yet to run, or to die.
func (w *Retried) unfinished() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for value, j := range w.jobs {
		if dies := kindOf(value) == fails || kindOf(value) == hangs; j.acknowledged && (j.runs == 0 || dies && j.letters == 0) {
			return fmt.Errorf("queue %s: job %q has had %d runs, and no dead letter", w.Queue, value, j.runs)
		}
	}
	return nil
}

// Finish implements Workload.
func (w *Retried) Finish(ctx context.Context) error {
	life, end := context.WithCancel(ctx)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer end()
	clients.Go(func() {
		for notify.Sleep(life, pace, nil) {
			w.work(life)
		}
	})
	clients.Go(func() {
		for notify.Sleep(life, pace, nil) {
			w.readLetters(life)
		}
	})
	return Persist(ctx, w.unfinished)
}

func (w *Retried) readLetters(ctx context.Context) {
	cl, err := client.Connect(ctx, client.Config{Brokers: w.cluster.Addrs}, kgo.ConsumeTopics(w.dead()), kgo.RequestTimeoutOverhead(replyTimeout))
	if err != nil {
		return
	}
	defer cl.Close()
	for ctx.Err() == nil {
		for r := range cl.PollFetches(ctx).RecordsAll() {
			var text []byte
			for _, h := range r.Headers {
				if h.Key == queuemsg.DeadError {
					text = h.Value
				}
			}
			w.observeLetter(r.Offset, string(r.Value), string(text))
		}
	}
}

// Judge implements Workload.
func (w *Retried) Judge() Verdict {
	w.found.ByTopic = map[string]int{w.Queue: w.found.Acknowledged}
	return w.found
}
