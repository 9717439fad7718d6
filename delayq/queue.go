// Package delayq holds delayed records, and releases each into its topic exactly once, when it is
// due.
//
// Producers write delayed records to a staging partition, of which a Queue is one replica. The
// partition that it feeds, its target, has its replicas on the same brokers, so no record crosses
// the network to be released. A record goes through these steps:
//
//  1. Every staging replica puts a ticket for it, its due time and offset, into a timing wheel.
//  2. Shortly before it is due, the staging leader commits an entry that seals it. It can then
//     no longer be cancelled, so the order of the log decides every race with a cancel. The
//     tickets that one entry seals form a run.
//  3. The target's leader reads sealed records from its own staging replica, waits until they
//     are due, and appends them together with a cursor that says which have been released.
//  4. The staging leader sees that cursor commit in its own replica of the target, and commits
//     a note of it. Every staging replica can then delete the records.
//
// A record may have an id, by which a later one replaces or cancels it. A recurring schedule is a
// record that stays held, and for which the staging leader seals a new ticket at each tick.
//
// This package is not supported API, and may change in any release. Programs should use package
// broker and the SDK.
package delayq

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/replication"
)

const (
	// maxPending limits the records of one partition, and so its memory.
	maxPending = 50_000_000
	// maxOpenCancels limits the cancels, and the records with ids or names, that wait for their transactions to end.
	maxOpenCancels = 10_000_000
	// maxSleep bounds how long a step of the wall clock goes unnoticed.
	maxSleep = time.Second
)

// retryBackoff follows a failure to seal or release. It grows because each attempt can cost a
// read and a commit, on a disk that may be full.
var retryBackoff = notify.Backoff{Min: 20 * time.Millisecond, Max: time.Second}

// Queue is the local replica of a staging partition. Its methods are safe for
// concurrent use.
type Queue struct {
	staging   *partition.Partition
	group     replication.GroupID
	logger    *slog.Logger
	admission atomic.Pointer[admission]
	onRelease func(records int, late time.Duration)
	confirm   func(context.Context) error

	// See PlaceIDs.
	index        int32
	idPartitions func() (int32, error)

	// These are copies from state, so that neither Check nor a release waits for mu.
	held, openCancels atomic.Int64
	sealed            atomic.Pointer[sealedRuns]

	// These wake the seal and release loops after a change to the state.
	wakeSealer, wakeReleaser chan struct{}

	loading iolock.Mutex // held throughout a Load

	mu       sync.Mutex // guards the rest
	state    *state
	admitted map[string]int64 // when Check let in each new schedule, which may not be in state yet
	prunedAt int64            // when admitted was last pruned
	cuts     map[uint64]*cut  // by the owner of the pin
}

// Open opens or creates the replica. cfg must have no Extension, and its settings
// no retention, compaction, delay or write caching. Nothing is released before Run.
func Open(cfg partition.Config, target topic.Settings) (*Queue, error) {
	q := &Queue{
		group: cfg.Group, idPartitions: func() (int32, error) { return 1, nil },
		logger: slog.New(slog.DiscardHandler), state: new(state), admitted: map[string]int64{}, cuts: map[uint64]*cut{},
		wakeSealer: make(chan struct{}, 1), wakeReleaser: make(chan struct{}, 1),
	}
	if cfg.Logger != nil {
		q.logger = cfg.Logger.With("partition", cfg.Name)
	}
	q.Configure(target)
	q.sealed.Store(q.state.sealedRuns())
	cfg.Extension = machine{q}
	var err error
	if q.staging, err = partition.Open(cfg); err != nil {
		return nil, err
	}
	return q, nil
}

// Partition returns the staging partition, which takes the records. Closing or
// deleting it does the same to the queue.
func (q *Queue) Partition() *partition.Partition { return q.staging }

// Configure takes the target's settings, to refuse records that it would refuse.
func (q *Queue) Configure(target topic.Settings) {
	q.admission.Store(&admission{maxBytes: target.BatchLimit(), requireKeys: target.Compact, minInSync: target.MinInSync})
}

// Run does this broker's part in feeding the local replica of the target, until
// ctx ends. It retries every failure.
func (q *Queue) Run(ctx context.Context, target *partition.Partition) {
	var loops sync.WaitGroup
	loops.Go(func() { q.whileLeading(ctx, q.staging, target, q.seal) })
	q.whileLeading(ctx, target, target, q.release)
	loops.Wait()
}

// Sweep deletes released and cancelled records from the disk, and their ids from memory. Call it
// every few seconds, beside the partition's Retain.
func (q *Queue) Sweep(ctx context.Context) error {
	for more := true; more && ctx.Err() == nil; {
		q.mu.Lock()
		more = q.state.sweepIDs()
		q.mu.Unlock()
	}
	q.mu.Lock()
	q.dropLapsedCuts()
	needed, pinned := q.state.records.clone(), len(q.cuts) > 0
	q.mu.Unlock()
	if pinned {
		return nil
	}
	return q.staging.Sweep(ctx, needed)
}

// whileLeading runs work whenever this broker leads the partition led, with a context that ends
// with the leadership. It runs work again after each failure.
func (q *Queue) whileLeading(ctx context.Context, led, target *partition.Partition, work func(context.Context, *partition.Partition) error) {
	var logged time.Time
	for failures := 1; ; failures++ {
		ended, err := led.AwaitLeadership(ctx)
		if err != nil {
			return
		}
		term, cancel := context.WithCancel(ctx)
		go func() {
			select {
			case <-ended:
				cancel()
			case <-term.Done():
			}
		}()
		began := time.Now()
		if err = work(term, target); time.Since(began) > retryBackoff.Max {
			failures = 1
		}
		if term.Err() == nil && !errors.Is(err, kerr.NotLeaderForPartition) && time.Since(logged) > time.Minute {
			logged = time.Now()
			q.logger.Warn("delayed records are held up; trying again", "error", err)
		}
		if !notify.Sleep(term, retryBackoff.Delay(failures), nil) {
			failures = 0
		}
		cancel()
	}
}

// sleepUntil waits for wake, or until the cluster clock, whose present reading is now, reaches
// until. That may be never. It may return early, and returns only ctx's error.
func sleepUntil(ctx context.Context, wake <-chan struct{}, now time.Time, until int64) error {
	d := time.Duration(math.MaxInt64)
	if until != never {
		d = min(time.UnixMilli(until).Sub(now), maxSleep)
	}
	notify.Sleep(ctx, d, wake)
	return ctx.Err()
}

// machine adapts the queue to partition.Extension.
type machine struct{ *Queue }

func (m machine) Check(r batch.Record, now int64) error {
	d, err := m.admission.Load().check(r, now, usage{m.held.Load(), m.openCancels.Load()})
	if err != nil || d.name == nil {
		return err
	}
	return m.admitNamed(d, now)
}

func (m machine) ApplyBatch(b batch.Batch, appendedAt int64) error {
	return m.change(func() error { return m.state.applyBatch(b, appendedAt) })
}

func (m machine) ApplyNote(note []byte) error {
	return m.change(func() error { return m.state.applyNote(note) })
}

func (m machine) Freeze() func([]byte) []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state.frozen().appendTo
}

func (m machine) Restore(data []byte) error {
	restored, err := decodeState(data)
	if err != nil {
		return err
	}
	return m.change(func() error { m.state = restored; clear(m.cuts); return nil })
}

func (m machine) change(apply func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	nextRun, nextDue, idle := m.state.nextRun, m.state.wheel.next(), len(m.state.runs) == 0
	declared := m.state.names.declarations()
	err := apply()
	m.sealed.Store(m.state.sealedRuns())
	m.held.Store(m.state.records.held)
	m.openCancels.Store(m.state.openCancels)
	if m.state.nextRun != nextRun {
		notify.Poke(m.wakeReleaser)
	}
	if n := len(m.state.runs); n > 0 && m.state.runs[n-1].number >= nextRun {
		for _, c := range m.cuts {
			c.collect(m.state.runs[n-1])
		}
	}
	declares := m.state.names.declarations() != declared
	if declares {
		m.forgetDeclared()
	}
	if m.state.wheel.next() < nextDue || idle && len(m.state.runs) > 0 || declares {
		notify.Poke(m.wakeSealer)
	}
	return err
}
