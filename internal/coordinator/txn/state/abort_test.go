package state

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestAnOperatorsAbortNeverSplitsATransaction(t *testing.T) {
	from, here, there := Producer{ID: 7, Epoch: 3}, Partition{Topic: "a"}, Partition{Topic: "b"}
	open := State{Head: Head{Producer: from, Phase: Ongoing}, Open: []Partition{here, there}}
	after := func(c *Change, err error) State {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return open.With(c)
	}
	aborted := after(open.Abort(Input{}, from, here))
	if _, err := aborted.End(Input{}, from, true, false); aborted.Commit || len(aborted.Ending) != 2 || !errors.Is(err, kerr.ProducerFenced) {
		t.Fatalf("the abort left %+v, and a commit then gave %v", aborted, err)
	}
	committed := after(open.End(Input{}, from, true, true))
	for name, c := range map[string]struct {
		State
		from Producer
		in   Partition
		want error
	}{
		"being aborted":     {aborted, from, here, nil},
		"being committed":   {committed, from, here, kerr.InvalidTxnState},
		"in the same epoch": {after(open.End(Input{}, from, true, false)), from, here, kerr.InvalidTxnState},
		"finished":          {committed.With(committed.Finish()), from, here, ErrNotHeld},
		"another partition": {open, from, Partition{Topic: "c"}, ErrNotHeld},
		"an earlier epoch":  {open, Producer{ID: 7, Epoch: 2}, here, ErrNotHeld},
	} {
		if change, err := c.Abort(Input{}, c.from, c.in); change != nil || !errors.Is(err, c.want) {
			t.Errorf("%s: got %+v and %v, want %v", name, change, err, c.want)
		}
	}
}
