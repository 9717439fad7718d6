package objectstest

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestFailedWritesTakeEffectAsTheirFaultSays(t *testing.T) {
	s := New(t)
	for key, f := range map[string]Fault{"down": Down, "lost": LoseReply, "late": Late} {
		s.Inject(Rule{Fault: f, Key: key, Times: 1})
		if err := s.Put(t.Context(), key, nil); !errors.Is(err, ErrInjected) {
			t.Errorf("%s gave %v", key, err)
		}
	}
	before := s.Keys(t, "")
	_, err := s.ApplyLate()
	must(t, errors.Join(err, s.Put(t.Context(), "down", nil)))
	if after := s.Keys(t, ""); !slices.Equal(before, []string{"lost"}) || len(after) != 3 {
		t.Errorf("had %q, and then %q", before, after)
	}
}

func TestReadsAreSpoiledWithoutAnError(t *testing.T) {
	s := New(t)
	putAll(t, s, "object")
	for _, f := range []Fault{Damage, Short} {
		heal := s.Fail(f)
		if data, err := s.Get(t.Context(), "object"); err != nil || string(data) == "object" {
			t.Errorf("fault %d gave %q, %v", f, data, err)
		}
		heal()
	}
	if got, want := s.Counts(), (Counts{Puts: 1, Gets: 2, BytesPut: 6, BytesRead: 12, Faults: 2}); got != want {
		t.Errorf("counted %+v", got)
	}
}

func TestHealingEndsAHoldButNotAHang(t *testing.T) {
	s := New(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	results := make(chan error)
	for key, f := range map[string]Fault{"held": Hold, "hung": Hang} {
		s.Inject(Rule{Fault: f, Key: key})
		go func() { results <- s.Put(ctx, key, nil) }()
	}
	wait.For(t, "both calls to block", func() bool { return s.Counts().Blocked == 2 })
	s.Heal()
	must(t, <-results)
	cancel()
	if err := <-results; !errors.Is(err, context.Canceled) || !slices.Equal(s.Keys(t, ""), []string{"held"}) {
		t.Errorf("the call that hung gave %v", err)
	}
}
