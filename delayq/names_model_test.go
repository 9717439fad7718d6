package delayq

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

// modelChange is a record that has an id or a schedule's name.
type modelChange struct {
	directive
	offset int64
}

// modelDeclaration is what the model knows of a record that declares an interval.
type modelDeclaration struct {
	every, anchor int64
	until         int64 // when it was replaced or deleted
}

type modelTick struct{ due, releasedAt int64 }

// modelSchedules has, by name, the declarations in force and the ticks in the target.
type modelSchedules struct {
	schedules map[string]*modelRecord
	ticks     map[string][]modelTick
}

var modelNames = []string{"a", "b", "c"}

func (d directive) addTo(r batch.Record) batch.Record {
	switch {
	case d.name == nil:
		return r.WithHeader(d.header, fmt.Append(nil, d.value))
	case d.isDelay():
		return r.WithHeader(d.header, fmt.Append(nil, d.value)).WithHeader("x-delay-id", d.name)
	case d.header == "x-schedule":
		r = r.WithHeader("x-schedule-every", fmt.Append(nil, d.timing.every))
	}
	return r.WithHeader(d.header, d.name)
}

// commitChange withdraws what has the change's name at a lower offset.
func (w *world) commitChange(c modelChange) {
	now, name, withdrew := ceilMillis(w.now.UnixNano()), string(c.name), false
	ofSchedule := c.header == "x-schedule" || c.header == "x-cancel-schedule"
	for _, r := range w.records {
		switch {
		case r.id != name || (r.declares != nil) != ofSchedule || r.offset >= c.offset || r.aborted || r.cancelled:
		case ofSchedule:
			r.declares.until, r.cancelled, withdrew = now, true, true
		// Only the state can tell whether a record that is about to be due was sealed first.
		case !r.committed || r.due > now+sealAhead || w.leader.outcome(r.offset, c.offset) == Cancelled:
			r.cancelled, withdrew = true, true
		}
	}
	old, r := w.schedules[name], w.records[c.offset]
	if ofSchedule && old != nil && old.cancelled {
		delete(w.schedules, name)
	}
	if c.header == "x-schedule" && !r.cancelled {
		if w.schedules[name], r.declares.anchor = r, now; old != nil && old.declares.every == r.declares.every {
			r.declares.anchor = old.declares.anchor
		}
	}
	if outcome := w.leader.outcome(c.offset, c.offset); c.isCancel() && (outcome == Cancelled) != withdrew {
		w.Fatalf("the cancel at %d has the outcome %d", c.offset, outcome)
	}
}

func (w *world) deliverTick(r *modelRecord, t modelTick) {
	d, earlier := r.declares, w.ticks[r.id]
	switch {
	case d.anchor == 0 || t.due-sealAhead > d.until:
		w.Fatalf("the tick %v is of %+v, which is not in force", t, d)
	case t.due <= d.anchor || (t.due-d.anchor)%d.every != 0 || t.releasedAt < t.due:
		w.Fatalf("the tick %v does not fit %+v", t, d)
	case slices.ContainsFunc(earlier, func(e modelTick) bool { return e.due == t.due }):
		w.Fatalf("the tick %v repeats one of %v", t, earlier)
	}
	w.ticks[r.id] = append(earlier, t)
}

func (w *world) checkNames() {
	now := ceilMillis(w.now.UnixNano())
	for _, name := range modelNames {
		offset, found := w.leader.find([]byte(name))
		for _, r := range w.records {
			live := r.id == name && r.declares == nil && r.committed && !r.cancelled && r.releases == 0
			if isIt := found && offset == r.offset; isIt && !live || !isIt && live && r.due > now+sealAhead {
				w.Fatalf("%s is found at %d (%v), and there is %+v", name, offset, found, r)
			}
		}
		s, want := w.leader.names.schedules[w.leader.names.digest([]byte(name), true)], w.schedules[name]
		if (s == nil) != (want == nil) || s != nil && (s.offset != want.offset || s.anchor != want.declares.anchor) {
			w.Fatalf("the schedule %s is %+v, want %+v", name, s, want)
		}
	}
}

// runUntil has both leaders work without a fault, and jumps from one wake-up to the next.
func (w *world) runUntil(end int64) {
	for w.deliver(len(w.tail)); ; {
		again := w.seal()
		for w.replicate(len(w.log)); w.release(1 << 20); {
		}
		w.deliver(len(w.tail))
		if again = min(again, w.merger.next().due); again > end {
			w.now = time.UnixMilli(end)
			return
		}
		w.now = time.UnixMilli(max(again, w.now.UnixMilli()))
	}
}

// expectEveryTick gives the leaders a second to catch up, and then wants each tick at its millisecond.
func (w *world) expectEveryTick() {
	from := w.now.UnixMilli() + 1000
	to := from + 3000
	w.runUntil(to)
	for name, r := range w.schedules {
		var want []modelTick
		for due := from + r.declares.every - (from-r.declares.anchor)%r.declares.every; due <= to; due += r.declares.every {
			want = append(want, modelTick{due, due})
		}
		if got := slices.DeleteFunc(slices.Clone(w.ticks[name]), func(t modelTick) bool { return t.releasedAt <= from }); !slices.Equal(got, want) {
			w.Fatalf("%s had the ticks %v, want %v", name, got, want)
		}
	}
}

func newNamedWorld(t *rapid.T) *world {
	w := newWorld(t)
	w.commit(entry{note: note{salt: salt{1}}.encode()})
	return w
}

func TestEachIDAndEachTickIsReleasedOnce(t *testing.T) {
	t.Parallel()
	directives := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) directive {
		d := directive{name: []byte(rapid.SampledFrom(modelNames).Draw(t, "name"))}
		d.header = rapid.SampledFrom([]string{"x-schedule", "x-delay", "x-delay", "x-cancel-id", "x-schedule", "x-cancel-schedule"}).Draw(t, "header")
		d.value, d.timing.every = delays.Draw(t, "delay"), rapid.SampledFrom([]int64{1000, 1000, 1500}).Draw(t, "every")
		return d
	}), 1, 4)
	rapid.Check(t, func(t *rapid.T) {
		w := newNamedWorld(t)
		actions := w.actions(func(t *rapid.T, producer int64) { w.direct(producer, directives.Draw(t, "batch")) })
		maps.Copy(actions, map[string]func(*rapid.T){
			"run well": func(*rapid.T) { w.expectEveryTick() },
			"sweep":    func(*rapid.T) { w.leader.sweepIDs() },
			"":         func(*rapid.T) { w.check(); w.checkNames() },
		})
		for range 3 {
			t.Repeat(actions)
		}
		w.expectEveryTick()
		w.drain()
		if n := w.leader.names; len(n.undecided)+len(n.openDeclared)+len(n.ticking)+len(n.schedules) > 0 {
			t.Fatalf("left at the end: %+v", n)
		}
	})
}

func TestMissedTicksCollapseIntoOne(t *testing.T) {
	t.Parallel()
	const every = 60_000
	rapid.Check(t, func(t *rapid.T) {
		w := newNamedWorld(t)
		began := w.now.UnixMilli()
		w.direct(-1, []directive{{instruction{header: "x-schedule"}, []byte("a"), timing{every: every}}})
		// The outage may begin after the second tick's seal.
		w.runUntil(began + 2*every - rapid.Int64Range(1, 2*sealAhead).Draw(t, "ahead"))
		stageRuns, missed := rapid.Bool().Draw(t, "only the target is down"), rapid.Int64Range(1, 1000).Draw(t, "missed")
		for i := range missed {
			if w.now = time.UnixMilli(began + (2+i)*every); stageRuns {
				w.seal()
			}
		}
		healed := w.now.UnixMilli() + rapid.Int64Range(0, every-1000).Draw(t, "phase")
		w.now, w.leader, w.sealer = time.UnixMilli(healed), w.restored(w.leader), sealer{}
		w.failOver(rapid.IntRange(0, len(w.log)).Draw(t, "applied"))
		next := began + (2+missed)*every
		w.runUntil(next)
		got := w.ticks["a"]
		if len(got) != 3 || got[1].releasedAt != healed || got[2] != (modelTick{next, next}) {
			t.Fatalf("an outage until %d gave the ticks %v", healed, got)
		}
	})
}
