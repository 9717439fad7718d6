package controller

import (
	"testing"
	"time"

	"github.com/raftwood/raftwood/replication"
)

type simPeers struct {
	*sim
	leaderless replication.GroupID
}

func (p *simPeers) Alive(id int32) bool { return p.alive(id) }

func (p *simPeers) Leader(group replication.GroupID) (replication.Leadership, bool) {
	return replication.Leadership{}, group != p.leaderless
}

// The driver rests until downSince changes. Had the balancer seen a broker down that
// is not noted there, nothing would tell the driver of its return.
func TestTheBalancerSeesOnlyWhatIsNoted(t *testing.T) {
	s, now := newSim(2), time.Now()
	l := livenessTracker{peers: &simPeers{sim: s}}
	seen := l.view(s.image(), now)
	if s.down[2] = true; !seen.alive(2) {
		t.Error("the view changed after it was taken")
	}
	if seen = l.view(s.image(), now); seen.alive(2) || seen.lost(2) {
		t.Error("a broker that has just gone down is alive, or lost")
	}
	if seen = l.view(s.image(), now.Add(2*lostAfter)); !seen.lost(2) || seen.lost(1) {
		t.Error("the wrong brokers are lost")
	}
}

func TestAMoveIsStrandedOnlyByALongWantOfALeader(t *testing.T) {
	s, now := newSim(2), time.Now()
	s.must(t, assigned("a", []int32{1}), create("__delay.a", -1, -1), reassign("a", 0, 2))
	peers := &simPeers{sim: s}
	l := livenessTracker{peers: peers}
	longLeaderless := func(after time.Duration) bool {
		now = now.Add(after)
		return l.view(s.image(), now).longLeaderless(s.image().partition("a", 0))
	}
	for _, name := range []string{"a", "__delay.a"} {
		peers.leaderless = s.image().partition(name, 0).Group
		if longLeaderless(0) || longLeaderless(lostAfter) || !longLeaderless(time.Second) {
			t.Errorf("without a leader for %s, the move is not stranded after just %v", name, lostAfter)
		}
		if peers.leaderless = controllerGroup; longLeaderless(0) {
			t.Errorf("%s has a leader again, and the move is stranded", name)
		}
	}
}
