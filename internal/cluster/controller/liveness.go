package controller

import (
	"time"

	"github.com/raftwood/raftwood/replication"
)

// lostAfter is how long a broker must be down to count as lost. It is longer than a restart takes.
const lostAfter = time.Minute

// peers is what a host knows of the other brokers.
type peers interface {
	Alive(node int32) bool
	Leader(replication.GroupID) (replication.Leadership, bool)
}

// livenessTracker remembers since when each broker has been down, and since when each moving
// partition has had no leader.
type livenessTracker struct {
	peers           peers
	downSince       map[int32]time.Time
	leaderlessSince map[replication.GroupID]time.Time
}

// noteBrokers updates downSince. It makes a new map, so that a caller can compare it with one that
// it kept.
func (l *livenessTracker) noteBrokers(img *Image, now time.Time) {
	down := map[int32]time.Time{}
	for id := range img.brokers {
		if !l.peers.Alive(id) {
			down[id] = since(l.downSince, id, now)
		}
	}
	l.downSince = down
}

// noteMoves updates leaderlessSince. A partition also counts as leaderless if its staging partition
// is.
func (l *livenessTracker) noteMoves(img *Image, now time.Time) {
	leaderless := map[replication.GroupID]time.Time{}
	for _, t := range img.topics {
		owner, staging := img.Target(t.Name)
		if !staging {
			owner = t
		}
		for i, p := range t.Partitions {
			if !p.Moving() {
				continue
			}
			if _, led := l.peers.Leader(p.Group); !led {
				group := owner.Partitions[i].Group
				leaderless[group] = since(l.leaderlessSince, group, now)
			}
		}
	}
	l.leaderlessSince = leaderless
}

func since[K comparable](noted map[K]time.Time, key K, now time.Time) time.Time {
	if then, ok := noted[key]; ok {
		return then
	}
	return now
}

// view takes a snapshot of which brokers are up, so that a round of the balancer sees one
// consistent answer.
func (l *livenessTracker) view(img *Image, now time.Time) livenessView {
	l.noteBrokers(img, now)
	l.noteMoves(img, now)
	return livenessView{
		alive: func(id int32) bool {
			_, down := l.downSince[id]
			return !down
		},
		lost:           func(id int32) bool { return now.Sub(since(l.downSince, id, now)) > lostAfter },
		longLeaderless: func(p Partition) bool { return now.Sub(since(l.leaderlessSince, p.Group, now)) > lostAfter },
		reached: func(p Partition) bool {
			leader, ok := l.peers.Leader(p.Group)
			return ok && leader.CompletedEpoch == p.TargetAssignment.Epoch
		},
	}
}
