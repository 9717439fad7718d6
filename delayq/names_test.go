package delayq

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestIDsAreFoundAndThenLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	const n = 20_000
	s := &state{names: newNames(salt{1})}
	stageEach(t, s, someTime, n, func(i int) string { return fmt.Sprint("x-delay=5000\nx-delay-id=", i) })
	frozen := s.frozen()
	saved := frozen.appendTo(nil)
	for cancelled, i := range rand.New(rand.NewPCG(1, 2)).Perm(n) {
		if offset, found := s.find(fmt.Append(nil, i)); !found || offset != int64(i) {
			t.Fatalf("id %d is at %d (%v)", i, offset, found)
		}
		stage(t, s, someTime, 1, "x-cancel-id", func(int) int64 { return int64(i) })
		for cancelled%100 == 99 && s.sweepIDs() {
		}
	}
	if x := s.names.ids; x.count > 0 || len(x.buckets) > 1 {
		t.Errorf("%d ids are left in %d buckets", x.count, len(x.buckets))
	}
	restored, err := decodeState(saved)
	if err != nil || !bytes.Equal(frozen.appendTo(nil), saved) {
		t.Fatalf("the frozen state changed, or is unreadable: %v", err)
	}
	for i := range int64(n) {
		if offset, found := restored.find(fmt.Append(nil, i)); !found || offset != i {
			t.Fatalf("once restored, id %d is at %d (%v)", i, offset, found)
		}
	}
}

// The first release stored these headers like any other, and must be able to read the state.
func TestNamesMeanNothingUntilTheyAreEnabled(t *testing.T) {
	t.Parallel()
	s := new(state)
	stageEach(t, s, someTime, 2, func(int) string { return "x-delay=5000\nx-delay-id=a\nx-schedule=" })
	for _, data := range [][]byte{s.frozen().appendTo(nil), note{sealThrough: 1}.encode(), delivery{}.encode()} {
		if version := codec.NewReader(data).Int(); version != 1 {
			t.Errorf("%x has version %d", data, version)
		}
	}
	if err := s.applyNote(note{salt: salt{1}}.encode()); err != nil {
		t.Fatal(err)
	}
	if stageEach(t, s, someTime, 1, func(int) string { return "x-cancel-id=a" }); s.records.held != 2 {
		t.Errorf("%d records are held", s.records.held)
	}
}

func TestDamagedNamesAreRefused(t *testing.T) {
	t.Parallel()
	s := &state{names: newNames(salt{1})}
	stageEach(t, s, someTime, 3, func(i int) string { return fmt.Sprint("x-delay=5000\nx-delay-id=", i) })
	stageEach(t, s, someTime, 1, func(int) string { return cronIs + "@daily" })
	saved := s.frozen().appendTo(nil)
	for n := 1; n < len(saved); n++ {
		if _, err := decodeState(saved[:n]); err == nil {
			t.Fatalf("%d of %d bytes were taken for a state", n, len(saved))
		}
	}
}

func TestSchedulesAreLimited(t *testing.T) {
	t.Parallel()
	m := machine{&Queue{state: &state{names: newNames(salt{1})}, admitted: map[string]int64{}}}
	apply := func(headers ...any) {
		_ = m.change(func() error {
			stageEach(t, m.state, someTime, 1, func(int) string { return fmt.Sprint(headers...) })
			return nil
		})
	}
	expect := func(name int, now int64, want error) {
		t.Helper()
		if err := m.admitSchedule(fmt.Append(nil, name), now); !errors.Is(err, want) {
			t.Fatalf("schedule %d: got %v, want %v", name, err, want)
		}
	}
	for name := range maxSchedules {
		if expect(name, someTime, nil); name > 0 {
			apply("x-schedule-every=1000\nx-schedule=", name)
		}
	}
	expect(-1, someTime, kerr.PolicyViolation) // the first is still on its way
	expect(1, someTime, nil)
	apply("x-cancel-schedule=1")
	expect(-1, someTime, nil)
	expect(-2, someTime, kerr.PolicyViolation)
	expect(-2, someTime+admittedMillis+1, nil)
}

func TestIDsAndSchedulesSurviveFailoversCopiesAndRestarts(t *testing.T) {
	r := newRig(t)
	r.stage(batch.Producer{ID: 1}, false, "far x-delay=3600000\nx-delay-id=far", "old x-delay=3600000\nx-delay-id=a")
	declarers := int64(10)
	var dues []int64
	awaitTick := func() {
		declarers++
		r.stage(batch.Producer{ID: declarers}, false, "tick x-schedule=s\nx-schedule-every=1000")
		wait.For(t, "another tick", func() bool {
			before := len(dues)
			dues = dues[:0]
			for _, text := range r.released(dueOfTick) {
				if due, err := strconv.ParseInt(text, 10, 64); err == nil {
					dues = append(dues, due)
				}
			}
			return len(dues) > before
		})
	}
	awaitTick()
	for _, of := range []func(*replica) *partition.Partition{(*replica).Partition, func(one *replica) *partition.Partition { return one.target }} {
		old := r.leader(of)
		r.hosts.Isolate(old)
		wait.For(t, "another leader", func() bool { return r.leader(of) != old })
		awaitTick()
		r.hosts.Heal()
	}

	// These fill segments for the sweep to rewrite.
	r.stage(batch.Producer{ID: 2}, false, "new x-delay=0\nx-delay-id=a")
	for i := range int64(40) {
		r.stage(batch.Producer{ID: 100 + i}, false, "- x-cancel-id="+longestID)
	}
	for _, one := range r.replicas {
		r.must(one.Sweep(t.Context()))
	}
	r.wipe(2)
	wait.For(t, "the copy to lead", func() bool { return r.queue() == r.replicas[2] })
	for id, one := range r.replicas {
		one.stop()
		r.hosts.Stop(id)
	}
	for _, id := range r.hosts.IDs() {
		r.hosts.Restart(id)
		r.join(id, false)
	}
	awaitTick()

	var found, listed []delaymsg.Pending
	wait.For(t, "a lookup", func() bool {
		var errs [2]error
		found, errs[0] = r.queue().Find("far")
		listed, errs[1] = r.queue().List(time.Now().Add(time.Minute), 0, 10)
		return errors.Join(errs[:]...) == nil
	})
	if len(found) != 1 || len(listed) != 1 || found[0].Due != listed[0].Due || found[0].Offset != 0 {
		t.Errorf("found %+v, and listed %+v", found, listed)
	}
	for i, due := range dues[1:] {
		if due <= dues[i] || (due-dues[0])%1000 != 0 {
			t.Fatalf("the ticks were due at %v", dues)
		}
	}
	if got := r.released(dueOfTick); !slices.Contains(got, "new") || slices.Contains(got, "old") {
		t.Errorf("the target holds %v", got)
	}
}

// Ticks add notes to the log and no records, while the declaration holds the start offset.
func TestTheNotesOfALastingScheduleLeaveTheDisk(t *testing.T) {
	r := newRig(t)
	r.stage(batch.Producer{ID: 1}, false, "tick x-schedule=s\nx-schedule-every=3600000")
	lapsed := note{ticks: make([]tick, 20)}.encode() // five fill a segment
	for range 60 {
		wait.For(r, "a note", func() bool { return r.queue().staging.Note(t.Context(), lapsed) == nil })
	}
	for id, one := range r.replicas {
		wait.For(r, "the notes to leave the disk", func() bool {
			r.must(one.Sweep(t.Context()))
			segments, err := filepath.Glob(filepath.Join(r.hosts.Dir(id), "groups", "s-0.*", "log", "*.seg"))
			r.must(err)
			notes := 0
			for _, path := range segments {
				data, err := os.ReadFile(path)
				r.must(err)
				notes += bytes.Count(data, lapsed)
			}
			return len(segments) > 0 && notes < 10
		})
	}
	r.wipe(2)
	wait.For(r, "a copy to have the schedule and its record", func() bool {
		listed, err := r.replicas[2].Schedules("s")
		return err == nil && len(listed) == 1 && listed[0].ValueBytes == len("tick")
	})
}

// Each tick is a run and takes no offset, so an old schedule has made more runs than there are offsets.
func TestRunsAfterARecoveryAreNotTakenForReleased(t *testing.T) {
	t.Parallel()
	const runs, lost, gap = 30_000_000, 1000, 10_000_000
	s := &state{names: newNames(salt{1}), nextRun: runs}
	skip := batch.Gap(gap, someTime)
	skip.Stamp(0, 1)
	if err := s.applyBatch(skip, someTime*int64(time.Millisecond)); err != nil {
		t.Fatal(err)
	}
	stageEach(t, s, someTime, 1, func(int) string { return "x-delay=0" })
	target := delivery{cursor: cursor{{runs: runs + lost, below: ticket{due: never}}}}
	if err := s.applyNote(note{delivered: target}.encode()); err != nil {
		t.Fatal(err)
	}
	m := merger{delivery: target}
	if m.adopt(s.sealedRuns()); m.next() != (ticket{someTime, gap}) || s.records.held != 1 {
		t.Errorf("the target would release %v, and %d records are held", m.next(), s.records.held)
	}
}

// dueOfTick returns the value of any other record.
func dueOfTick(r batch.Record) string {
	for name, value := range r.Headers() {
		if string(name) == "x-due-at" && string(r.Value) == "tick" {
			return string(value)
		}
	}
	return string(r.Value)
}
