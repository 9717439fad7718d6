package delayq

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// dueTimesOf returns when each record that awaits its release is due, by offset.
func dueTimesOf(s *state) map[int64]int64 {
	dues := map[int64]int64{}
	for p := range s.wheel.piles {
		p.each(func(t ticket) {
			if s.records.isCancellable(t.offset) {
				dues[t.offset] = t.due
			}
		})
	}
	for _, r := range s.runs {
		for _, t := range r.tickets {
			dues[t.offset] = t.due
		}
	}
	return dues
}

// restoreFrom builds the state that a restore of a resolved cut leads to.
func (w *world) restoreFrom(c *cut, log []entry) *state {
	s := new(state)
	for _, e := range log {
		if e.batch == nil {
			continue
		}
		b, _, err := c.pendingIn(slices.Clone(e.batch), 0)
		if w.must(err); b == nil {
			continue
		}
		if b.LastOffset() >= c.delays.NamedFrom {
			w.must(s.applyNote(note{salt: salt{2}}.encode()))
		}
		w.must(s.applyBatch(b, e.appendedAt))
	}
	w.must(s.applyNote(note{resumed: c.delays.Schedules}.encode()))
	return s
}

// Anything may happen between the cut of the staging partition and that of its target.
func TestARestoreHasWhatTheTargetLacks(t *testing.T) {
	t.Parallel()
	directives := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) directive {
		d := directive{name: []byte(rapid.SampledFrom(modelNames).Draw(t, "name"))}
		d.header = rapid.SampledFrom([]string{"x-schedule", "x-delay", "x-delay", "x-delay", "x-cancel-id", "x-cancel-schedule"}).Draw(t, "header")
		d.value, d.timing.every = delays.Draw(t, "delay"), rapid.SampledFrom([]int64{1000, 1000, 1500}).Draw(t, "every")
		if d.header == "x-delay" && rapid.Bool().Draw(t, "without an id") {
			d.name = nil
		}
		return d
	}), 1, 4)
	rapid.Check(t, func(t *rapid.T) {
		w := newNamedWorld(t)
		actions := w.actions(func(t *rapid.T, producer int64) { w.direct(producer, directives.Draw(t, "batch")) })
		actions[""] = func(*rapid.T) {}
		actions["run well"] = func(t *rapid.T) { w.runUntil(w.now.UnixMilli() + rapid.Int64Range(0, 1500).Draw(t, "millis")) }
		t.Repeat(actions)
		atCut, logged := w.restored(w.leader), len(w.log)
		c := atCut.cut()
		t.Repeat(actions)

		m := machine{&Queue{state: w.restored(atCut), cuts: map[uint64]*cut{1: c}}}
		for _, e := range w.log[logged:] {
			w.must(m.change(func() error { return e.applyTo(m.state) }))
		}
		delivered, err := decodeDelivery(w.cursor)
		w.must(err)
		c.resolve(delivered.cursor)
		restored := w.restoreFrom(c, w.log[:logged])

		got, want := dueTimesOf(restored), dueTimesOf(atCut)
		maps.DeleteFunc(want, func(offset, _ int64) bool {
			r := w.records[offset]
			if r.declares != nil || r.releases > 0 {
				return true
			}
			// A record that was sealed ahead of its time gives way to a later one with its id.
			_, kept := got[offset]
			return !kept && r.id != "" && !atCut.records.isCancellable(offset) &&
				slices.ContainsFunc(slices.Collect(maps.Keys(want)), func(later int64) bool { return later > offset && w.records[later].id == r.id })
		})
		for offset := range got {
			if _, pending := dueTimesOf(atCut)[offset]; !pending || w.records[offset].releases > 0 {
				t.Fatalf("the record at offset %d is pending again", offset)
			}
		}
		for offset, due := range want {
			if got[offset] != due {
				t.Fatalf("the record at offset %d is due at %d, want %d", offset, got[offset], due)
			}
		}
		for _, name := range modelNames {
			if offset, found := atCut.find([]byte(name)); found && restored.records.isCancellable(offset) {
				if at, _ := restored.find([]byte(name)); at != offset {
					t.Fatalf("the id %s is at offset %d, want %d", name, at, offset)
				}
			}
		}
		w.checkResumed(atCut.names.copySchedules(), restored.names.copySchedules())
	})
}

func (w *world) checkResumed(before, after []schedule) {
	if len(before) != len(after) {
		w.Fatalf("the schedules %+v became %+v", before, after)
	}
	for i, was := range before {
		is := after[i]
		if is.declaration != was.declaration || is.offset != was.offset || is.anchor != was.anchor {
			w.Fatalf("the schedule %+v became %+v", was, is)
		}
		// A tick that the target lacks must come again.
		inTarget := slices.ContainsFunc(w.ticks[was.name], func(t modelTick) bool { return t.due == was.last })
		if was.sealed >= was.since && inTarget != (is.after >= was.last) {
			w.Fatalf("the schedule %+v became %+v, and the target has the ticks %v", was, is, w.ticks[was.name])
		}
	}
}

// restoring opens a staging partition that is being restored, on a host of its own.
func restoring(t *testing.T) (*Queue, partition.Loader) {
	host := hosttest.Start(t, 1).Host(1)
	q, err := Open(partition.Config{Host: host, Group: 2, Name: "s-0", Replicas: []int32{1}, Bootstrap: true, Settings: topic.Settings{Restoring: true}}, topic.Settings{})
	if err != nil {
		t.Fatal(err)
	}
	var ld partition.Loader
	wait.For(t, "a leader", func() bool { ld, err = q.staging.Loader(); return err == nil })
	return q, ld
}

func TestACutKeepsItsRecordsUntilItsPinLapses(t *testing.T) {
	r := newRig(t)
	for i := range 40 {
		r.stage(batch.Producer{ID: int64(i + 1)}, false, fmt.Sprintf("%0200d x-delay=3600000\nx-delay-id=%d", i, i))
	}
	r.stage(batch.Producer{ID: 50}, true, "open x-delay=3600000")
	q := r.queue()
	r.must(q.staging.Pin(7, 0, time.Hour))
	view, err := q.Cut(t.Context(), 7)
	r.must(err)
	for i := range 30 {
		r.stage(batch.Producer{ID: int64(i + 100)}, false, fmt.Sprint("- x-cancel-id=", i))
	}
	r.must(errors.Join(q.Sweep(t.Context()), q.staging.Retain(t.Context())))

	var entries backupmsg.Entries
	var delays *backupmsg.Delays
	req := &backupmsg.ExportRequest{View: view, Owner: 7}
	for delays == nil {
		req.From, delays, err = q.Export(t.Context(), req, 500, func(e backupmsg.Entry) error { entries = entries.Append(e); return nil })
		r.must(err)
	}
	into, ld := restoring(t)
	for range 2 {
		r.must(into.Load(t.Context(), ld, slices.Clone(entries), delays.NamedFrom))
		r.must(ld.Finish(t.Context(), view.Start, view.End))
	}
	stats, err := into.Stats()
	was, _ := q.Find("35")
	is, _ := into.Find("35")
	if err != nil || stats.Pending != 40 || len(is) != 1 || is[0].Due != was[0].Due || is[0].Offset != was[0].Offset {
		t.Errorf("restored %+v (%v), with %+v in place of %+v", stats, err, is, was)
	}

	r.must(q.staging.Pin(7, 0, 0))
	if _, _, err := q.Export(t.Context(), &backupmsg.ExportRequest{View: view, Owner: 7}, 500, nil); !errors.Is(err, backupmsg.Unpinned) {
		t.Errorf("without the pin: %v", err)
	}
	r.must(q.Sweep(t.Context()))
	if now, err := q.staging.View(); err != nil || now.Start != 30 {
		t.Errorf("without the pin, the log starts at %d (%v)", now.Start, err)
	}
}

func TestLoadRefusesWhatAReplicaCouldNotApply(t *testing.T) {
	t.Parallel()
	q, ld := restoring(t)
	now := time.Now().UnixNano()
	staged := func(headers string) batch.Batch {
		b, _ := batch.Build(batch.None, batch.Producer{ID: -1}, withHeaders(headers))
		return b
	}
	inTransaction, _ := batch.Build(batch.None, batch.Producer{ID: 1}, withHeaders("x-delay=1"))
	for _, c := range []struct {
		name      string
		entry     backupmsg.Entry
		namedFrom int64
	}{
		{"no instruction", backupmsg.Entry{AppendedAt: now, Batch: staged("a=1")}, math.MaxInt64},
		{"a schedule before names", backupmsg.Entry{AppendedAt: now, Batch: staged(cronIs + "@daily")}, math.MaxInt64},
		{"an empty id", backupmsg.Entry{AppendedAt: now, Batch: staged("x-delay=1\nx-delay-id=")}, 0},
		{"an empty id, once names count", backupmsg.Entry{AppendedAt: now, Batch: staged("x-delay=1\nx-delay-id=")}, math.MaxInt64},
		{"a cancel", backupmsg.Entry{AppendedAt: now, Batch: staged("x-cancel=1")}, 0},
		{"a due time out of reach", backupmsg.Entry{AppendedAt: now, Batch: staged("x-deliver-at=9223372036854775806")}, 0},
		{"no append time", backupmsg.Entry{Batch: staged("x-delay=1")}, 0},
		{"an append time to come", backupmsg.Entry{AppendedAt: now + int64(48*time.Hour), Batch: staged("x-delay=1")}, 0},
		{"a transaction", backupmsg.Entry{AppendedAt: now, Batch: inTransaction.Transactional()}, 0},
		{"a gap", backupmsg.Entry{AppendedAt: now, Batch: batch.Gap(3, 0)}, 0},
	} {
		err := q.Load(t.Context(), ld, backupmsg.Entries{}.Append(c.entry), c.namedFrom)
		if !errors.Is(err, kerr.InvalidRecord) && !errors.Is(err, kerr.PolicyViolation) || ld.Next() != 0 {
			t.Errorf("%s: %v, and the log ends at %d", c.name, err, ld.Next())
		}
	}
	if err := q.ResumeSchedules(t.Context(), ld, []backupmsg.Schedule{{Anchor: 1, After: math.MaxInt64}}); !errors.Is(err, kerr.InvalidRequest) {
		t.Errorf("a schedule out of reach: %v", err)
	}
	if err := q.Load(t.Context(), ld, backupmsg.Entries{}.Append(backupmsg.Entry{AppendedAt: now, Batch: staged("x-delay=1")}), 0); err != nil {
		t.Errorf("a sound record: %v", err)
	}
}
