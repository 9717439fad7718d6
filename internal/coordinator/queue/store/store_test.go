package store_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
)

func TestWritersAreFenced(t *testing.T) {
	t.Parallel()
	const group = "not UTF-8: \xff"
	p := store.Partition{Raft: 7}
	open := func(incarnation int64, epoch int32, start int64) store.Command {
		return store.Command{Incarnation: incarnation, Open: &store.Open{Seek: store.Seek{Partition: p, Start: start}, Epoch: epoch}}
	}
	// A token is the index of its Open, which is its place in the steps.
	kill := func(incarnation int64, token, number uint64, offset int64) store.Command {
		run := window.Run{Span: window.Span{First: offset, Last: offset}, Outcome: window.Outcome{Done: true}}
		return store.Command{Incarnation: incarnation, Write: &store.Write{Raft: p.Raft, Token: token, Number: number, Change: window.Change{Runs: []window.Run{run}, Dead: 1}}}
	}
	s := new(store.Store)
	for i, step := range []struct {
		what        string
		command     store.Command
		fenced      bool
		start, dead int64
	}{
		{"the first open", open(1, 2, 10), false, 10, 0},
		{"a write", kill(1, 1, 1, 10), false, 11, 1},
		{"its repeat", kill(1, 1, 1, 10), false, 11, 1},
		{"a write out of turn", kill(1, 1, 3, 11), true, 11, 1},
		{"a new leader", open(1, 3, 99), false, 11, 1},
		{"the old leader's write", kill(1, 1, 2, 11), true, 11, 1},
		{"the old leader's open", open(1, 2, 0), true, 11, 1},
		{"the new leader's write", kill(1, 5, 1, 11), false, 12, 2},
		{"a seek", store.Command{Incarnation: 1, Seek: []store.Seek{{Partition: p, Start: 3}}}, false, 3, 2},
		{"a write from before it", kill(1, 5, 2, 3), true, 3, 2},
		{"a group made again", open(2, 3, 50), false, 50, 0},
		{"the deleted group's open", open(1, 4, 0), true, 50, 0},
		{"the deleted group's removal", store.Command{Incarnation: 1, Drop: true}, true, 50, 0},
	} {
		step.command.Group = []byte(group)
		before, frozen := s.Freeze()(), s.Freeze()
		if _, err := s.Apply(uint64(i+1), step.command); errors.Is(err, store.ErrFenced) != step.fenced {
			t.Fatalf("%s gave %v", step.what, err)
		}
		if !bytes.Equal(frozen(), before) {
			t.Fatalf("%s changed a frozen state", step.what)
		}
		snapshot := s.Freeze()()
		if s = new(store.Store); s.Restore(snapshot) != nil || !bytes.Equal(s.Freeze()(), snapshot) {
			t.Fatalf("the snapshot after %s does not restore", step.what)
		}
		if _, all := s.Summarize(group, 0); all[0].Start != step.start || all[0].Dead != step.dead {
			t.Fatalf("after %s: %+v", step.what, all)
		}
	}
	if _, err := s.Apply(99, store.Command{Group: []byte(group), Incarnation: 2, Forget: []uint64{p.Raft}}); err != nil || len(s.Groups()) > 0 {
		t.Fatalf("forgetting its last partition left %q, %v", s.Groups(), err)
	}
}

func TestALateResetUndoesNoWork(t *testing.T) {
	t.Parallel()
	idle, p := store.Partition{Raft: 6}, store.Partition{Raft: 7}
	open := store.Command{Open: &store.Open{Seek: store.Seek{Partition: p, Start: 10}}}
	write := func(c window.Change) store.Command {
		return store.Command{Write: &store.Write{Raft: p.Raft, Token: 1, Number: 1, Change: c}}
	}
	accept := window.Change{Runs: []window.Run{{Span: window.Span{First: 10, Last: 10}, Outcome: window.Outcome{Done: true}}}}
	for name, c := range map[string]struct {
		meanwhile store.Command
		want      error
	}{
		"a worker starts the queue": {open, store.ErrUsed},
		"a worker joins it":         {write(window.Change{}), store.ErrUsed},
		"a worker accepts":          {write(accept), store.ErrUsed},
		"a later seek":              {store.Command{Seek: []store.Seek{{Partition: p, Start: 5}}}, store.ErrUsed},
		"letters are posted":        {write(window.Change{Published: 1}), nil},
		"another partition starts":  {store.Command{Open: &store.Open{Seek: store.Seek{Partition: store.Partition{Raft: 8}}}}, nil},
	} {
		for _, reset := range []store.Command{{Seek: []store.Seek{{Partition: idle}, {Partition: p}}}, {Forget: []uint64{p.Raft}}} {
			s := new(store.Store)
			_, opening := s.Apply(1, open)
			_, seen := s.Summarize("", 0)
			reset.Seen = &seen[0].LastUsed
			_, err := s.Apply(2, c.meanwhile)
			before := s.Freeze()()
			if err := errors.Join(opening, err, s.Restore(before)); err != nil {
				t.Fatal(err)
			}
			_, err = s.Apply(3, reset)
			if changed := !bytes.Equal(s.Freeze()(), before); !errors.Is(err, c.want) || changed != (c.want == nil) {
				t.Errorf("%s: the reset gave %v, and changed the state: %t", name, err, changed)
			}
		}
	}
}

func TestALeapOutranksWhatWasLost(t *testing.T) {
	t.Parallel()
	const lostIndex = 1000
	s, index := new(store.Store), uint64(0)
	apply := func(c store.Command) (*store.State, error) {
		if err := s.Restore(s.Freeze()()); err != nil {
			t.Fatal(err)
		}
		index++
		c.Group = []byte("g")
		return s.Apply(index, c)
	}
	open := func(raft uint64) *store.State {
		st, err := apply(store.Command{Open: &store.Open{Seek: store.Seek{Partition: store.Partition{Raft: raft}, Start: 10}}})
		if err != nil {
			t.Fatal(err)
		}
		return st
	}
	token := open(1).Token
	if _, err := apply(store.Command{Leap: lostIndex}); err != nil {
		t.Fatal(err)
	}
	if _, err := apply(store.Command{Write: &store.Write{Raft: 1, Token: token, Number: 1}}); !errors.Is(err, store.ErrFenced) {
		t.Errorf("a writer from before the leap got %v", err)
	}
	if kept, made := open(1), open(2); kept.CreationIndex <= lostIndex || made.CreationIndex <= kept.CreationIndex || kept.Inherited.CreationIndex == 0 || kept.Inherited.CreationIndex > lostIndex || kept.Start != 10 {
		t.Errorf("the kept state is %+v, and the new one %+v", kept, made)
	}
}
