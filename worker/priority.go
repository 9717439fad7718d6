package worker

import (
	"maps"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// A broker ranks only the partitions that it leads, and only when it is asked. So the worker keeps a
// lane of jobs for each rank, and passes over an empty lane only while every broker that has the rank
// is known to have nothing of it.
const (
	// drainedFor is how long a broker's word that a rank is empty holds.
	drainedFor = 100 * time.Millisecond
	// silentFor is how long a broker that does not answer holds up the other ranks.
	silentFor = 2 * time.Second
	// keptFor is how long a job waits in a lane, before it goes back for a worker that is free.
	keptFor = time.Second
)

// lanes holds the jobs of a queue that ranks its topics, until a handler is free. worker.mu guards it.
type lanes struct {
	priority string
	*queuemsg.Turns
	jobs [][]laned // by rank, oldest first
}

type laned struct {
	*job
	since time.Time
}

// supply is what a session knows of its broker's ranks. worker.mu guards it.
type supply struct {
	ranks     queuemsg.RankSet // those of its partitions
	asked     queuemsg.RankSet // in the fetch under way, if its answer still counts
	drained   queuemsg.RankSet
	drainedAt time.Time
	plannedAt time.Time
	polling   bool // a fetch waits at the broker, which answers as soon as a rank is no longer drained
	fruitless bool // the last fetch gave nothing
	failing   bool
}

// want changes the session's partitions. It needs mu.
func (s *session) want(partitions map[partition]string) {
	if !maps.Equal(s.wanted, partitions) {
		s.wanted = partitions
		s.resetSupply()
	}
}

func (s *session) resetSupply() {
	s.supply = supply{plannedAt: time.Now(), failing: s.supply.failing}
	if s.lanes != nil {
		for _, topic := range s.wanted {
			s.supply.ranks |= 1 << s.lanes.Rank(topic)
		}
	}
}

// receiving comes before the jobs of a fetch's response are queued, and received after.
func (s *session) receiving(r queuemsg.Ranked) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.supply.drained = 0
	if s.lanes == nil && r.Priority == "" || s.lanes != nil && s.lanes.priority == r.Priority {
		return
	}
	s.emptyLanes(0)
	s.lanes = nil
	if ranking, _ := queuemsg.ParseRanking(r.Priority); len(ranking.Topics) > 0 {
		s.lanes = &lanes{r.Priority, queuemsg.NewTurns(ranking), make([][]laned, ranking.Ranks())}
	}
	for _, other := range s.sessions {
		other.resetSupply()
	}
	s.wakeSessions()
}

func (s *session) received(r queuemsg.Ranked, jobs int) {
	if r.Priority == "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.supply.drained, s.supply.drainedAt, s.supply.fruitless = r.Drained&s.supply.asked, time.Now(), jobs == 0
}

// add queues a job for the handlers. It needs mu.
func (w *worker) add(j *job) {
	if l := w.lanes; l != nil {
		rank := l.Rank(j.Topic)
		l.jobs[rank] = append(l.jobs[rank], laned{j, time.Now()})
	} else {
		w.waiting = append(w.waiting, j)
	}
}

func (l *lanes) pop(rank int) *job {
	j := l.jobs[rank][0].job
	l.jobs[rank][0], l.jobs[rank] = laned{}, l.jobs[rank][1:]
	return j
}

// emptyLanes gives back the jobs that have waited in a lane for so long. It needs mu.
func (w *worker) emptyLanes(after time.Duration) {
	if w.lanes == nil {
		return
	}
	before := w.taken
	for rank := range w.lanes.jobs {
		for len(w.lanes.jobs[rank]) > 0 && time.Since(w.lanes.jobs[rank][0].since) >= after {
			w.giveBack(w.lanes.pop(rank))
		}
	}
	if w.taken < before {
		w.wakeSessions()
	}
}

// hasNext reports whether waiting has a job within the Limit. It moves one there from its lane only
// when a handler is free, so that the choice is as late as can be. It needs mu.
func (w *worker) hasNext() bool {
	if w.Limit > 0 && w.handled+w.busy >= w.Limit {
		return false
	}
	if l := w.lanes; l != nil && len(w.waiting) == 0 && w.busy+w.overdue < w.Concurrency && !w.draining {
		for _, rank := range l.Order() {
			if len(l.jobs[rank]) > 0 {
				w.waiting = append(w.waiting, l.pop(rank))
				l.Served(rank, 1)
				break
			}
			if w.expects(rank) {
				break
			}
		}
	}
	return len(w.waiting) > 0
}

// expects reports whether a broker that is answering may have jobs of a rank. It needs mu.
func (w *worker) expects(rank int) bool {
	for _, s := range w.sessions {
		if u := &s.supply; u.ranks.Has(rank) && !u.failing && time.Since(u.plannedAt) < silentFor &&
			(!u.drained.Has(rank) || !u.polling && time.Since(u.drainedAt) >= drainedFor) {
			return true
		}
	}
	return false
}

// planRanks has a turn fetch the ranks for which there is room. Jobs take no room from a rank that
// could go ahead of them. It needs mu.
func (s *session) planRanks(t *turn) {
	l, u, room := s.lanes, &s.supply, s.room()
	u.asked = 0
	for rank, jobs := range l.jobs {
		if own := room - len(jobs); own > 0 && u.ranks.Has(rank) {
			u.asked, t.records = u.asked|1<<rank, max(t.records, own)
		}
		if l.Strict() {
			room -= len(jobs)
		}
	}
	if u.asked == 0 {
		return
	}
	fresh := drainedFor/2 - time.Since(u.drainedAt)
	drained := u.drained&u.asked == u.asked
	switch {
	case !drained && u.fruitless: // the broker is loading a queue
		t.wait = min(t.wait, 5*time.Millisecond)
	case !drained || fresh <= 0:
		t.wait = 0 // handlers may be waiting for the answer
	case u.asked == u.ranks:
		u.polling = len(t.acks) == 0
	case len(t.acks) == 0: // a fetch must not wait, since room for the other ranks could not end it
		t.records, t.wait = 0, min(t.wait, fresh)
	}
	if u.asked != u.ranks {
		t.wanted = maps.Clone(t.wanted)
		maps.DeleteFunc(t.wanted, func(_ partition, topic string) bool { return !u.asked.Has(l.Rank(topic)) })
	}
}
