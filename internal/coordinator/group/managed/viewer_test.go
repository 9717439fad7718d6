package managed_test

import (
	"slices"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
)

type seesOnly string

func (s seesOnly) Sees(topic string) bool { return topic == string(s) }

func TestMembersKeepToWhatTheySeeThroughAFailover(t *testing.T) {
	w := newWorld(t, managed.Consumer)
	for _, name := range []string{"a", "b", "hidden"} {
		w.setTopic(name, 2)
	}
	epochs := map[string]int32{}
	round := func() {
		t.Helper()
		for _, id := range []string{"a", "b"} {
			r := managed.Request{MemberID: id, Epoch: epochs[id], Viewer: seesOnly(id)}
			if r.Epoch == managed.JoinEpoch {
				r.Pattern, r.RebalanceTimeout, r.Owned = new(".*"), new(time.Minute), new(assign.Set)
			}
			reply, err := w.heartbeat(r)
			if err != nil {
				t.Fatal(err)
			}
			epochs[id] = reply.Epoch
			for _, m := range w.group.Members() {
				own := w.topics[m.ID].ID
				if want := (assign.Set{{Topic: own}, {Topic: own, Number: 1}}); !slices.Equal(m.Target, want) {
					t.Fatalf("member %s is meant to get %v, want %v", m.ID, m.Target, want)
				}
			}
		}
	}
	round()
	before := w.group.Epoch()
	w.failOver()
	round()
	if w.group.Epoch() != before {
		t.Error("the failover caused a rebalance")
	}
}

func TestAMemberThatLosesItsViewerSeesEverything(t *testing.T) {
	s := script{newWorld(t, managed.Consumer)}
	s.setTopic("a", 1)
	s.setTopic("b", 1)
	_, err := s.heartbeat(managed.Request{
		MemberID: "x", Viewer: seesOnly("a"), Pattern: new(".*"), RebalanceTimeout: new(time.Minute), Owned: new(assign.Set),
	})
	if err != nil {
		t.Fatal(err)
	}
	s.play(t, "no viewer", "beat x 1 -> 2 [a0 b0]")
}
