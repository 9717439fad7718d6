package zeromq

import "sync"

// maxPipelined is how many requests of one peer are read ahead of their replies,
// beside those that are set aside.
const maxPipelined = 256

// A schedule runs the calls of one connection. Those of a session run one at a
// time and in order. So do those of all sessions, since a DEALER may give each
// request an envelope of its own, except that an unordered call is set aside, and
// with it the calls of its session that come before it is done.
type schedule struct {
	pipelined chan struct{} // counts the calls under way, but for those in asides
	asides    chan struct{} // counts the sessions that are set aside, at the whole endpoint
	running   sync.WaitGroup

	mu     sync.Mutex
	last   *call            // the latest that was not set aside
	latest map[string]*call // of each session that has calls under way
}

type call struct {
	aside bool
	done  chan struct{}
}

func newSchedule(asides chan struct{}) *schedule {
	return &schedule{pipelined: make(chan struct{}, maxPipelined), asides: asides, latest: map[string]*call{}}
}

// start has run called in its turn. It blocks while too many calls are under way.
// One goroutine at a time may call it.
func (s *schedule) start(session string, unordered bool, run func()) {
	c, counted := &call{done: make(chan struct{})}, s.pipelined
	s.mu.Lock()
	before := s.latest[session]
	switch {
	case before != nil && before.aside:
		c.aside = true
	case unordered && routed(session) && tryPut(s.asides):
		c.aside, counted = true, s.asides
	default:
		before, s.last = s.last, c
	}
	s.latest[session] = c
	s.mu.Unlock()
	if counted == s.pipelined {
		s.pipelined <- struct{}{}
	}
	s.running.Go(func() {
		if before != nil {
			<-before.done
		}
		run()
		s.mu.Lock()
		if s.latest[session] == c {
			delete(s.latest, session)
		}
		s.mu.Unlock()
		<-counted
		close(c.done)
	})
}

// wait returns once all calls have run.
func (s *schedule) wait() { s.running.Wait() }
