//go:build faults

package faults

import (
	"os"
	"time"
)

// survivors returns the others if they are a majority.
func (s *scene) survivors(struck []int32) []int32 {
	if len(struck) > 1 {
		return nil
	}
	return s.network.others(struck[0])
}

func killSome(n int) func(*scene) injury {
	return func(s *scene) injury {
		ids := s.pick(n)
		s.kill(ids...)
		return injury{working: s.survivors(ids), heal: s.restarter(ids...)}
	}
}

// killRepeatedly leaves a broker down until it has much to catch up on, and
// then kills it at random moments of its next starts.
func killRepeatedly(s *scene) injury {
	id := s.pickOne()
	s.kill(id)
	s.linger(3 * time.Second)
	for _, life := range []time.Duration{30 * time.Millisecond, 150 * time.Millisecond, 600 * time.Millisecond} {
		s.restart(id)
		s.linger(life)
		s.kill(id)
	}
	return injury{heal: s.restarter(id)}
}

func terminate(s *scene) injury {
	id := s.pickOne()
	s.stop(id)
	s.down[id] = true
	return injury{since: time.Now(), working: s.network.others(id), heal: s.restarter(id)}
}

// loseReplies lets a broker commit writes whose replies never arrive, and kills
// it. Idempotent writers then retry at the next leader.
func loseReplies(s *scene) injury {
	id := s.pickOne()
	clients := s.network.clients[id]
	release := clients.hold(back)
	s.within(time.Second, func() bool { return clients.holding(back) > 0 })
	time.Sleep(200 * time.Millisecond) // for every writer to lose one
	s.kill(id)
	together(clients.refuse(), release)()
	return injury{since: time.Now(), working: s.network.others(id), heal: s.restarter(id)}
}

// emptyFolder restarts a broker without its data. If no other fault is on, it
// does so with one more broker down: the two that run are then no majority.
func emptyFolder(s *scene) injury {
	ids := s.pick(2)
	emptied, absent := ids[0], ids[1]
	cluster := s.clusterID(emptied)
	s.removeFolder(emptied)
	if !s.mixed {
		s.kill(absent)
	}
	s.restart(emptied)
	hurt := s.withoutMajority(absent, "with one broker down and one emptied")
	hurt.healed = func() {
		if now := s.clusterID(emptied); now != cluster {
			s.t.Fatalf("broker %d was in cluster %s, and is now in %s", emptied, cluster, now)
		}
	}
	return hurt
}

// removeFolder kills a broker, and deletes its data.
func (s *scene) removeFolder(id int32) {
	if s.nodes != nil {
		s.blackOut(id) // which makes faultfs forget the files
	}
	s.kill(id)
	if err := os.RemoveAll(s.dir(id)); err != nil {
		s.t.Fatal(err)
	}
}

// withoutMajority is the injury of a cluster that may acknowledge nothing until absent is back.
func (s *scene) withoutMajority(absent int32, when string) injury {
	return injury{heal: s.restarter(absent), verify: func() {
		for until := time.Now().Add(afterSilence); time.Now().Before(until); time.Sleep(50 * time.Millisecond) {
			s.expectNoAcknowledgement(acksAll, when, s.network.others(absent)...)
		}
	}}
}
