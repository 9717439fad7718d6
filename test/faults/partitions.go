//go:build faults

package faults

import "time"

// isolate cuts one broker's links to each of the others. Clients still reach it.
func (s *scene) isolate(cut func(id, other int32) (release func())) (int32, injury) {
	id := s.pickOne()
	var releases []func()
	for _, other := range s.network.others(id) {
		releases = append(releases, cut(id, other))
	}
	return id, injury{working: s.network.others(id), heal: together(releases...)}
}

// isolateFully is isolate for cuts that let no reply through. A leader's lease
// runs on its own monotonic clock, so however slow the machine, it has run out
// after afterSilence.
func (s *scene) isolateFully(cut func(id, other int32) (release func())) injury {
	id, hurt := s.isolate(cut)
	expired := time.Now().Add(afterSilence)
	hurt.verify = func() {
		time.Sleep(time.Until(expired))
		s.expectNoAcknowledgement(acksLeader, "while it was cut off", id)
	}
	return hurt
}

func (s *scene) silenceBothWays(a, b int32) (release func()) {
	return together(s.network.silence(a, b), s.network.silence(b, a))
}

func isolateSilently(s *scene) injury { return s.isolateFully(s.silenceBothWays) }

func isolateWithResets(s *scene) injury {
	return s.isolateFully(func(id, other int32) func() {
		return together(s.network.link(id, other).refuse(), s.network.link(other, id).refuse())
	})
}

// silenceOneWay makes a broker deaf or mute.
func silenceOneWay(s *scene) injury {
	return s.isolateFully(s.eitherWay(s.network.silence))
}

// refuseOneWay is a firewall: a broker can dial the others or be dialled, but not both.
func refuseOneWay(s *scene) injury {
	_, hurt := s.isolate(s.eitherWay(func(from, to int32) func() { return s.network.link(from, to).refuse() }))
	hurt.working = s.network.ids
	return hurt
}

func (s *scene) eitherWay(cut func(from, to int32) func()) func(id, other int32) func() {
	if s.random.IntN(2) == 0 {
		s.note("  outward")
		return cut
	}
	s.note("  inward")
	return func(id, other int32) func() { return cut(other, id) }
}

func cutBetweenTwo(s *scene) injury {
	ids := s.pick(2)
	return injury{
		working: s.network.ids,
		verify: func() { // again, once the two have noticed
			time.Sleep(afterSilence)
			s.awaitWrites(s.network.ids...)
		},
		heal: s.silenceBothWays(ids[0], ids[1]),
	}
}
