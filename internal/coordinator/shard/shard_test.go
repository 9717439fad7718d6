package shard

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// counter is a store that counts its entries. It applies none while its lock is held.
type counter struct {
	sync.Mutex
	entries int
}

func (*counter) Restore([]byte) error  { return nil }
func (*counter) Freeze() func() []byte { return func() []byte { return nil } }

func (c *counter) apply(log.Entry) (any, error) {
	c.Lock()
	defer c.Unlock()
	c.entries++
	return c.entries, nil
}

type counting struct {
	*Session
	found   int           // entries in the store when the session began
	stopped chan struct{} // closed by OnEnd
}

func (l *counting) add() (*replication.Proposal, error) { return l.Propose([]byte("x")) }

// start returns a set of two shards, of which only the first has a Raft group.
func start(t *testing.T, ledElsewhere func(int32) bool) (*Set[*counter, *counting], *counting) {
	t.Parallel()
	host := hosttest.Start(t, 1).Host(1)
	s := NewSet(Config[*counter, *counting]{
		Name: "counters", Shards: 2, LedElsewhere: ledElsewhere,
		NewStore: func() *counter { return new(counter) },
		Apply:    (*counter).apply,
		Lead: func(session *Session, c *counter) *counting {
			c.Lock()
			defer c.Unlock()
			l := &counting{session, c.entries, make(chan struct{})}
			l.OnEnd(func() { close(l.stopped) })
			return l
		},
	})
	t.Cleanup(s.Close)
	_, err := host.Open(replication.GroupConfig{
		ID: 1, Name: "counters", Voters: []int32{1}, Bootstrap: true, Storage: replication.StateLog, Machine: s.Machine(0),
	})
	expect(t, err, nil)
	return s, awaitLeader(t, s)
}

func awaitLeader(t *testing.T, s *Set[*counter, *counting]) (l *counting) {
	t.Helper()
	wait.For(t, "a session", func() bool {
		l, _ = s.Leader(0)
		return l != nil
	})
	return l
}

func expect(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOnlyALeaderServes(t *testing.T) {
	s, _ := start(t, nil)
	for index, want := range map[int32]error{0: nil, 1: kerr.NotCoordinator, 2: kerr.InvalidRequest, -1: kerr.InvalidRequest} {
		result, err := s.Write(t.Context(), index, (*counting).add)
		if expect(t, err, want); err == nil && result != 1 {
			t.Errorf("the first write returned %v", result)
		}
		_, err = s.Confirm(t.Context(), index)
		expect(t, err, want)
	}
}

func TestTheSessionAfterAnAbortSeesEveryProposal(t *testing.T) {
	s, first := start(t, nil)
	s.Store(0).Lock()
	first.Lock()
	for range 3 {
		_, err := first.add()
		expect(t, err, nil)
	}
	first.Abort()
	_, err := first.add()
	first.Unlock()
	expect(t, err, kerr.NotCoordinator)
	<-first.stopped
	_, err = s.Leader(0)
	expect(t, err, kerr.NotCoordinator)
	s.Store(0).Unlock()

	if next := awaitLeader(t, s); next == first || next.found != 3 {
		t.Errorf("the next session began with %d of 3 entries", next.found)
	}
}

func TestSmallEntriesFillTheBacklogToo(t *testing.T) {
	s, l := start(t, nil)
	s.Store(0).Lock()
	l.Lock()
	defer l.Unlock()
	_, err := l.Propose(make([]byte, maxBacklogBytes-10_000))
	count := 0
	for ; err == nil && l.CheckBacklog() == nil; count++ {
		_, err = l.add()
	}
	expect(t, l.CheckBacklog(), kerr.CoordinatorLoadInProgress)
	s.Store(0).Unlock()
	if count == 0 || count > 100 {
		t.Errorf("%d entries fitted into 10,000 bytes", count)
	}
	expect(t, Committed(t.Context(), l.LastProposal()), nil)
	expect(t, l.CheckBacklog(), nil)
}

func TestCloseEndsWaitsAndTasks(t *testing.T) {
	s, l := start(t, nil)
	var waited error
	l.Lock()
	l.Go(func() { _, waited = Await(t.Context(), l.Session, make(chan int)) })
	l.Unlock()
	s.Close()
	expect(t, waited, kerr.NotCoordinator)
	_, err := s.Write(t.Context(), 0, (*counting).add)
	expect(t, err, kerr.NotCoordinator)
}

func TestAListingSaysWhenAShardHasNoLeader(t *testing.T) {
	var elsewhere bool
	s, _ := start(t, func(index int32) bool { return index == 1 && elsewhere })
	for _, want := range []error{kerr.CoordinatorLoadInProgress, nil} {
		var listed []int32
		expect(t, s.Gather(func(index int32) error {
			_, err := s.Leader(index)
			if err == nil {
				listed = append(listed, index)
			}
			return err
		}), want)
		if elsewhere = true; !slices.Equal(listed, []int32{0}) {
			t.Errorf("listed the shards %v", listed)
		}
	}
}
