package queue

import (
	"slices"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// ranks is a session's place in its queue's ranking of topics.
type ranks struct {
	queuemsg.Ranked                 // after the last look at the partitions
	turns           *queuemsg.Turns // nil if the queue ranks nothing
}

// Ranked returns what goes with the response to the last Fetch.
func (s *Session) Ranked() queuemsg.Ranked {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ranks.Ranked
}

// acquire looks once at the wanted partitions, rank by rank if the queue has a priority.
func (s *Session) acquire(b budget, current map[*queue]bool) (got acquired) {
	img, r := s.m.Controller.Image(), &s.ranks
	if priority := img.GroupOverrides(s.key.group)[queuemsg.Priority]; priority != r.Priority {
		*r = ranks{Ranked: queuemsg.Ranked{Priority: priority}}
		if ranking, _ := queuemsg.ParseRanking(priority); priority != "" { // the controller has checked it
			r.turns = queuemsg.NewTurns(ranking)
		}
	}
	if r.turns == nil {
		s.acquireFrom(s.wanted, &b, current, &got)
		return got
	}
	byRank := make([][]Partition, r.turns.Ranks())
	for _, p := range s.wanted {
		rank := r.turns.Ranks() - 1
		if t, known := img.TopicByID(p.Topic); known {
			rank = r.turns.Rank(t.Name)
		}
		byRank[rank] = append(byRank[rank], p)
	}
	r.Drained = 0
	for _, rank := range slices.Clone(r.turns.Order()) {
		before := b.records
		b.unfinished = false
		s.acquireFrom(byRank[rank], &b, current, &got)
		r.turns.Served(rank, before-b.records)
		switch {
		case b.records > 0 && !b.unfinished:
			r.Drained |= 1 << rank
		case b.records <= 0 || r.turns.Strict():
			return got
		}
	}
	return got
}
