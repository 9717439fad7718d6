package state

import (
	"errors"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"
)

var recovering = Start{TwoPhase: true, Keep: true}

func TestKeepingAndForcingRefuseWhatIsUnsafe(t *testing.T) {
	twoPhase := State{}.then(State{}.Init(start, NoProducer, recovering))
	prepared := twoPhase.then(twoPhase.Add(start, first, a))
	refusal := func(_ *Change, err error) error { return err }
	for name, test := range map[string]struct{ got, want error }{
		"keeping under a timeout":       {refusal(prepared.Init(start, NoProducer, Start{Timeout: timeout, Keep: true})), kerr.InvalidTxnState},
		"an end that keeps the epoch":   {refusal(prepared.End(start, first, true, false)), kerr.UnsupportedVersion},
		"forcing a plain one to commit": {refusal(ongoing.Force(start, first, true)), kerr.InvalidTxnState},
		"forcing one that never began":  {refusal(twoPhase.Force(start, first, false)), kerr.InvalidTxnState},
	} {
		if !errors.Is(test.got, test.want) {
			t.Errorf("%s gave %v, want %v", name, test.got, test.want)
		}
	}
	kept := ongoing.then(ongoing.Init(start, NoProducer, Start{Timeout: timeout, Keep: true}))
	if expired := kept.then(kept.Expire(late)); kept.Phase != Ongoing || expired.Phase != Aborted {
		t.Errorf("a plain transaction was kept as %+v, and expired as %+v", kept, expired)
	}
	timedOut := ongoing.then(ongoing.Expire(late)).finished()
	if s := timedOut.then(timedOut.Init(start, first, recovering)); !s.TwoPhase {
		t.Errorf("a client that timed out and then asked for two phases got %+v", s)
	}
}

// TestTwoPhaseCommitInAnyOrder has processes crash and recover at any step, near the end of the epochs,
// while their predecessors, an operator and the cluster's recovery interfere.
func TestTwoPhaseCommitInAnyOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			store   Store
			s, in   = State{}, start
			known   []Producer // every identity given out
			tokens  []Producer // of every transaction begun
			open    *Producer  // the token of the open transaction
			written []Partition
			forced  *Outcome // what the next process must be told
		)
		// apply takes the outcome that the request may give to the open transaction, if any.
		apply := func(change *Change, may *Outcome, byClient bool) {
			if change == nil {
				return
			}
			if s.Phase == Unknown {
				change.Producer.Epoch = lastEpoch - rapid.Int16Range(0, 6).Draw(t, "epochs left")
			}
			before := s
			if s = s.With(change); !change.Unlogged {
				record(t, &store, change)
			}
			if in.SpareID++; s.Producer != before.Producer {
				if slices.Contains(known, s.Producer) || s.Producer.Epoch < 0 || s.Producer.Epoch > lastEpoch {
					t.Fatalf("%v is given out after %v", s.Producer, known)
				}
				known = append(known, s.Producer)
			}
			if open == nil || !change.Decide {
				return
			}
			m := s.Marker(0)
			if may == nil || *may != (Outcome{*open, m.Commit}) {
				t.Fatalf("%v ended with %+v, by a request for %+v", *open, m, may)
			}
			if m.ProducerID != open.ID || m.Epoch <= open.Epoch || slices.ContainsFunc(written, func(p Partition) bool { return !slices.Contains(s.Ending, p) }) {
				t.Fatalf("%+v to %v does not end %v in %v", m, s.Ending, *open, written)
			}
			if open, written = nil, nil; !byClient {
				forced = may
			}
		}
		ending := func(commit bool) *Outcome {
			if open == nil {
				return nil
			}
			return &Outcome{*open, commit}
		}
		recent := func(among []Producer) Producer {
			if len(among) == 0 {
				t.Skip()
			}
			return rapid.SampledFrom(among[max(len(among)-3, 0):]).Draw(t, "producer")
		}
		restartProcess := func(*rapid.T) {
			change, err := s.Init(in, NoProducer, recovering)
			if apply(change, nil, false); err == nil && (!reflect.DeepEqual(s.Kept, open) || forced != nil && !reflect.DeepEqual(s.Forced, forced)) {
				t.Fatalf("a new process is told of %v and %v, not %v and %v", s.Kept, s.Forced, open, forced)
			}
		}
		restartProcess(t)
		t.Repeat(map[string]func(*rapid.T){
			"recover": restartProcess,
			"write": func(t *rapid.T) {
				p, partitions := recent(known), rapid.SampledFrom([][]Partition{a, b, c}).Draw(t, "partitions")
				change, err := s.Add(in, p, partitions)
				if apply(change, nil, false); err != nil {
					return
				}
				if open == nil {
					if slices.Contains(tokens, p) {
						t.Fatalf("two transactions have the token %v", p)
					}
					open, tokens, forced = &p, append(tokens, p), nil
				}
				if written = append(written, partitions...); p != *open || p != known[len(known)-1] {
					t.Fatalf("%v wrote to the transaction of %v, in %+v", p, *open, s)
				}
			},
			"complete": func(t *rapid.T) {
				p, commit := recent(known), rapid.Bool().Draw(t, "commit")
				change, err := s.End(in, p, commit, true)
				if change != nil && change.Decide && p != known[len(known)-1] {
					t.Fatalf("%v ended a transaction of %v", p, s.Producer)
				}
				if apply(change, ending(commit), true); err == nil && (s.Commit != commit || open != nil) {
					t.Fatalf("commit=%v succeeded in %+v", commit, s)
				} else if change != nil && !change.Decide {
					forced = nil
				}
			},
			"next epoch": func(*rapid.T) {
				if open == nil {
					change, _ := s.Init(in, recent(known), Start{Timeout: timeout})
					if apply(change, nil, false); change != nil {
						forced = nil
					}
				}
			},
			"operator": func(t *rapid.T) {
				asked := Outcome{recent(tokens), rapid.Bool().Draw(t, "commit")}
				change, _ := s.Force(in, asked.Writer, asked.Commit)
				apply(change, &asked, false)
			},
			"abort in a partition": func(*rapid.T) {
				asked := Outcome{Writer: recent(tokens)}
				change, err := s.Abort(in, asked.Writer, a[0])
				if errors.Is(err, ErrNotHeld) && open != nil && *open == asked.Writer && slices.Contains(written, a[0]) {
					t.Fatalf("%+v disowns %v", s, *open)
				}
				apply(change, &asked, false)
			},
			"lose entries": func(*rapid.T) {
				change, _ := s.Retire(in)
				apply(change, ending(false), false)
			},
			"finish": func(*rapid.T) { apply(s.Finish(), nil, false) },
			"wait": func(*rapid.T) {
				in.Now = in.Now.Add(365 * 24 * time.Hour)
				change, _ := s.Expire(in)
				apply(change, nil, false)
			},
			"restart": func(t *rapid.T) {
				if err := store.Restore(store.Freeze()()); err != nil {
					t.Fatal(err)
				}
				s = store.All()["id"].Inherited()
			},
			"": func(t *rapid.T) {
				if !s.TwoPhase || s.Prepared() != (open != nil) || open != nil && s.Idle() {
					t.Fatalf("with %v open, the state is %+v", open, s)
				}
			},
		})
	})
}
