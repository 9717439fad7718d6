package window_test

import (
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

func TestRetriesHoldNothingUpBelowTheLimit(t *testing.T) {
	t.Parallel()
	w := window.New(window.Progress{}, window.Rules{Lock: time.Second, MaxLocks: 1, MaxAttempts: 2, Backoff: time.Hour})
	var stored window.Progress
	// Every second record fails, which scatters the acknowledgements as far as can be.
	for w.HasRoom() {
		one := window.Span{First: w.Next(), Last: w.Next()}
		w.Admit(window.Entry{Offset: one.First})
		w.Acquire(1, one, 1)
		if err := w.Acknowledge(1, []window.Ack{{Span: one, Verdicts: []int8{window.Release - int8(one.First%2)}}}); err != nil {
			t.Fatal(err)
		}
	}
	store(w, &stored)
	if done, retrying := stored.Count(0); retrying != window.BaseOpen || done != window.BaseOpen-1 {
		t.Fatalf("admission stopped with %d retrying and %d done", retrying, done)
	}
}

func TestCheckAcks(t *testing.T) {
	t.Parallel()
	ack := func(first, last int64, verdicts ...int8) window.Ack {
		return window.Ack{Span: window.Span{First: first, Last: last}, Verdicts: verdicts}
	}
	for name, acks := range map[string][]window.Ack{
		"backwards": {ack(2, 1, 1)}, "negative": {ack(-1, 1, 1)}, "overlap": {ack(0, 2, 1), ack(2, 3, 1)}, "endless": {ack(0, window.Never, 1)},
		"no type": {ack(0, 0)}, "too few types": {ack(0, 2, 1, 1)}, "unknown type": {ack(0, 0, 5)}, "undeclared renewal": {ack(0, 0, window.Renew)},
		"bad delay": {{Verdicts: []int8{window.Release}, Failure: queuemsg.Failure{Delay: -1, HasDelay: true}}},
	} {
		if window.CheckAcks(acks, false) == nil {
			t.Errorf("%s was accepted", name)
		}
	}
	if err := window.CheckAcks([]window.Ack{ack(0, 9, 1), ack(10, 11, 0, window.Renew)}, true); err != nil {
		t.Error(err)
	}
}
