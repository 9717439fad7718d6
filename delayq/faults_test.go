package delayq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// rig is a queue and its target on three hosts. Host 1 prefers to lead the
// target and host 2 the queue, so that nothing rests on their being together.
type rig struct {
	*testing.T
	hosts    *hosttest.Cluster
	replicas map[int32]*replica
	// unconfirmed stands for a target whose leader has fewer than MinInSync copies.
	unconfirmed atomic.Bool
}

type replica struct {
	*Queue
	target *partition.Partition
	stop   func()
}

func newRig(t *testing.T, adjust ...func(*replication.Config)) *rig {
	t.Parallel()
	r := &rig{T: t, hosts: hosttest.Start(t, 3, adjust...), replicas: map[int32]*replica{}}
	for _, id := range r.hosts.IDs() {
		r.join(id, true)
	}
	return r
}

func (r *rig) must(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) join(id int32, found bool) {
	settings := topic.Settings{SegmentBytes: 2048}
	target, err := partition.Open(partition.Config{Host: r.hosts.Host(id), Group: 1, Name: "t-0", Replicas: []int32{1, 2, 3}, Bootstrap: found})
	r.must(err)
	q, err := Open(partition.Config{Host: r.hosts.Host(id), Group: 2, Name: "s-0", Replicas: []int32{2, 3, 1}, Bootstrap: found, Settings: settings}, topic.Settings{})
	r.must(err)
	q.ConfirmWith(func(context.Context) error {
		if r.unconfirmed.Load() {
			return kerr.NotEnoughReplicas
		}
		return nil
	})
	ctx, cancel := context.WithCancel(r.Context())
	var running sync.WaitGroup
	running.Go(func() { q.Run(ctx, target) })
	r.replicas[id] = &replica{q, target, func() { cancel(); running.Wait() }}
	r.Cleanup(r.replicas[id].stop)
}

func (r *rig) wipe(id int32) {
	r.replicas[id].stop()
	r.hosts.Wipe(id)
	r.hosts.Restart(id)
	r.join(id, false)
}

func (r *rig) leader(of func(*replica) *partition.Partition) (found int32) {
	r.Helper()
	wait.For(r, "a leader", func() bool {
		for id, one := range r.replicas {
			if _, err := of(one).Offsets(-1); err == nil {
				found = id
			}
		}
		return found != 0
	})
	return found
}

func (r *rig) queue() *replica { return r.replicas[r.leader((*replica).Partition)] }

func (r *rig) targetLeader() int32 {
	return r.leader(func(one *replica) *partition.Partition { return one.target })
}

// stage commits records given as "value header=number", once even if it retries.
func (r *rig) stage(from batch.Producer, transactional bool, texts ...string) (offset int64) {
	r.Helper()
	var records []batch.Record
	for _, text := range texts {
		value, header, _ := strings.Cut(text, " ")
		record := withHeaders(header)
		record.Value = []byte(value)
		records = append(records, record)
	}
	return r.stageBatch(func() (batch.Batch, error) {
		b, err := batch.Build(batch.Snappy, from, records...)
		if err == nil && transactional {
			b.Transactional()
		}
		return b, err
	})
}

// stageBatch builds a batch for each try, since the partition keeps it.
func (r *rig) stageBatch(build func() (batch.Batch, error)) (offset int64) {
	r.Helper()
	wait.For(r, "a write", func() bool {
		b, err := build()
		r.must(err)
		w, err := r.queue().staging.AppendVerified(r.Context(), b, partition.AckAll, partition.Verification{Began: 1})
		if err != nil {
			return false
		}
		written, err := w.Wait(r.Context())
		offset = written.Offset
		return err == nil
	})
	return offset
}

// expect waits until the queue has only so many records left, and then compares
// all that the target holds.
func (r *rig) expect(pending int64, want ...string) {
	r.Helper()
	wait.For(r, "the releases", func() bool { s, err := r.queue().Stats(); return err == nil && s.Pending == pending })
	if got := r.released(func(record batch.Record) string { return string(record.Value) }); !slices.Equal(got, want) {
		r.Fatalf("the target holds %v, want %v", got, want)
	}
}

// released describes each record in the target.
func (r *rig) released(describe func(batch.Record) string) (got []string) {
	r.Helper()
	var read partition.Records
	defer read.Release()
	wait.For(r, "the target's end", func() bool {
		err := r.replicas[r.targetLeader()].target.Read(partition.ReadRequest{Epoch: -1, Offset: int64(len(got)), MaxBytes: 1 << 20}, &read)
		for _, b := range read.Batches {
			r.must(batch.Batch(b).Each(func(record batch.Record) bool { got = append(got, describe(record)); return true }))
		}
		return err == nil && !read.More
	})
	return got
}

func TestACutOffLeadersReleasesAreMadeAgainOnce(t *testing.T) {
	r := newRig(t)
	var texts, want []string
	for i := range 300 {
		texts, want = append(texts, fmt.Sprintf("%d x-delay=%d", i, i)), append(want, fmt.Sprint(i))
	}
	r.stage(batch.Producer{ID: 1}, false, texts...)
	old := r.targetLeader()
	wait.For(r, "a first release", func() bool { return r.replicas[old].target.Cursor(2) != nil })
	r.hosts.Isolate(old)
	wait.For(r, "another leader", func() bool { return r.targetLeader() != old })
	r.expect(0, want...)

	r.hosts.Heal()
	wait.For(r, "the first replica to lead again", func() bool { return r.targetLeader() == 1 })
	r.stage(batch.Producer{ID: 2}, false, "last x-delay=0")
	r.expect(0, append(want, "last")...)
}

func TestOnlyCommittedTransactionsAreReleased(t *testing.T) {
	r := newRig(t)
	end := func(producer int64, commit bool) {
		wait.For(r, "a marker", func() bool {
			return r.queue().staging.EndTransaction(r.Context(), batch.Marker{ProducerID: producer, Commit: commit, Decision: 2}) == nil
		})
	}
	far := r.stage(batch.Producer{ID: 1}, false, "far x-delay=3600000")
	r.stage(batch.Producer{ID: 2}, true, "aborted x-delay=0", fmt.Sprint("- x-cancel=", far))
	cancel := r.stage(batch.Producer{ID: 3}, true, fmt.Sprint("- x-cancel=", far), "committed x-delay=0")
	r.stage(batch.Producer{ID: 4}, false, "plain x-delay=0")
	r.expect(3, "plain")
	end(2, false)
	r.expect(2, "plain")
	if outcome, err := r.queue().Outcome(far, cancel); err == nil && outcome != Undecided {
		t.Fatalf("before the commit, the outcome is %d", outcome)
	}
	end(3, true)
	r.expect(0, "plain", "committed")
}

func TestAFarRecordPinsNothingAndSurvivesACopy(t *testing.T) {
	r := newRig(t)
	first := r.stage(batch.Producer{ID: 1}, false, "0 x-delay=0", "far x-delay=31536000000")
	want, padding := []string{"0"}, strings.Repeat("\nh=1234567890", 5)
	var offsets []int64
	for i := range 40 {
		want = append(want, fmt.Sprint(i+1))
		offsets = append(offsets, r.stage(batch.Producer{ID: int64(i + 2)}, false, fmt.Sprint(i+1, " x-delay=0", padding)))
	}
	r.expect(1, want...)
	var view log.View
	defer view.Release()
	wait.For(r, "the released records to leave every disk", func() bool {
		left := false
		for _, one := range r.replicas {
			r.must(one.Sweep(r.Context()))
			r.must(one.staging.Retain(r.Context()))
			for _, offset := range offsets[:20] {
				left = left || one.staging.ReadLocal(&view, offset) != nil || len(view.Entries) > 0
			}
		}
		return !left
	})

	// The queue's preferred leader loses its disk, is re-replicated, and leads again.
	r.wipe(2)
	var listed []delaymsg.Pending
	wait.For(r, "the re-replicated replica to lead", func() bool {
		var err error
		listed, err = r.replicas[2].List(time.Time{}, 0, 10)
		return err == nil
	})
	if len(listed) != 1 || listed[0].Offset != first+1 || listed[0].ValueBytes != len("far") {
		t.Fatalf("it lists %+v", listed)
	}
	if bounds, err := r.replicas[2].staging.Offsets(-1); err != nil || bounds.Start != first+1 {
		t.Fatalf("it spans %+v: %v", bounds, err)
	}
	r.stage(batch.Producer{ID: 99}, false, "last x-delay=0")
	r.expect(1, append(want, "last")...)
}

func TestALastingFailureIsRetriedLessOften(t *testing.T) {
	r := newRig(t)
	one := r.replicas[r.targetLeader()]
	ctx, stop := context.WithTimeout(r.Context(), 30*retryBackoff.Min)
	defer stop()
	leads := map[<-chan struct{}]int{}
	one.whileLeading(ctx, one.target, one.target, func(context.Context, *partition.Partition) error {
		ended, err := one.target.AwaitLeadership(ctx)
		if leads[ended]++; leads[ended] > 6 {
			t.Errorf("try %d", leads[ended])
		}
		return cmp.Or(err, errGone)
	})
}

func TestReleasesWaitForTheTargetsMinInSync(t *testing.T) {
	r := newRig(t)
	r.replicas[3].stop()
	r.hosts.Stop(3)
	delete(r.replicas, 3)
	for _, one := range r.replicas {
		one.target.Configure(topic.Settings{MinInSync: 3})
	}
	wait.For(r, "the target to refuse producers", func() bool {
		feed, _, err := r.replicas[r.targetLeader()].target.OpenFeed(r.Context(), 9)
		// While the stopped replica still counts as in sync, Confirm waits for its copy.
		ctx, cancel := context.WithTimeout(r.Context(), retryBackoff.Min)
		defer cancel()
		return err == nil && errors.Is(feed.Confirm(ctx), kerr.NotEnoughReplicas)
	})
	r.stage(batch.Producer{ID: 1}, false, "a x-delay=0", "b x-delay=0")

	// One try, made by hand, shows what comes of all of them.
	wait.For(r, "a refused release", func() bool {
		one := r.replicas[r.targetLeader()]
		ctx, cancel := context.WithTimeout(r.Context(), retryBackoff.Max)
		defer cancel()
		return errors.Is(one.release(ctx, one.target), kerr.NotEnoughReplicas)
	})
	r.expect(2)

	r.hosts.Restart(3)
	r.join(3, true)
	r.expect(0, "a", "b")
}

func TestAReleaseIsForgottenOnlyOnceMinInSyncReplicasHoldIt(t *testing.T) {
	r := newRig(t)
	for _, one := range r.replicas {
		one.Configure(topic.Settings{MinInSync: 3})
	}
	r.unconfirmed.Store(true)
	// The second needs a seal, whose note would also forget the first.
	for i, text := range []string{"a x-delay=0", "b x-delay=300"} {
		r.stage(batch.Producer{ID: int64(i)}, false, text)
		wait.For(r, "a majority to take the release", func() bool {
			offsets, _ := r.replicas[r.targetLeader()].target.Offsets(-1)
			return offsets.HighWatermark > int64(i)
		})
	}
	r.expect(2, "a", "b")
	r.unconfirmed.Store(false)
	r.expect(0, "a", "b")
}

func TestAnUnknownNoteStopsTheReplica(t *testing.T) {
	r := newRig(t)
	r.stage(batch.Producer{ID: 1}, false, "far x-delay=3600000")
	one := r.queue()
	_ = one.staging.Note(r.Context(), codec.Append(nil, formatVersion+1, never-1, 0)) // its outcome races the stop
	wait.For(r, "every replica to stop serving", func() bool {
		for _, each := range r.replicas {
			if _, err := each.Stats(); err == nil {
				return false
			}
		}
		return true
	})
	one.mu.Lock()
	defer one.mu.Unlock()
	if one.state.wheel.count != 1 || one.state.nextRun != 0 {
		t.Errorf("%d records wait, and %d runs were sealed", one.state.wheel.count, one.state.nextRun)
	}
}
