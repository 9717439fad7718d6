package txn

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

const id, minute = "id", 60_000

var near, far = state.Partition{Topic: "near"}, state.Partition{Topic: "far"}

// cluster is three coordinators of one shard on real hosts. The partitions are
// lists of markers, and far can be taken down.
type cluster struct {
	*hosttest.Cluster
	t           *testing.T
	members     []*Coordinator
	farDown     atomic.Bool
	producerIDs atomic.Int64

	mu      sync.Mutex
	markers map[state.Partition][]batch.Marker
}

func startCluster(t *testing.T, adjust ...func(*replication.Config)) *cluster {
	return newCluster(t, maxShardBytes, adjust...)
}

func newCluster(t *testing.T, shardLimit int, adjust ...func(*replication.Config)) *cluster {
	t.Parallel()
	c := &cluster{Cluster: hosttest.Start(t, 3, adjust...), t: t, markers: map[state.Partition][]batch.Marker{}}
	for _, host := range c.IDs() {
		m := NewCoordinator(Config{
			MaxTimeout: func() time.Duration { return time.Hour },
			Recovering: func() bool { return false },
			Shards:     1, WriteMarkers: c.writeMarkers, Logger: slog.New(slog.DiscardHandler),
			NextProducerID: func(context.Context, string) (int64, error) { return c.producerIDs.Add(1) - 1, nil },
		})
		m.shardLimit = shardLimit
		t.Cleanup(m.Close)
		_, err := c.Host(host).Open(replication.GroupConfig{
			ID: 1, Name: "txn", Voters: c.IDs(), Bootstrap: true, Storage: replication.StateLog, Machine: m.Machine(0),
		})
		if err != nil {
			t.Fatal(err)
		}
		c.members = append(c.members, m)
	}
	return c
}

func (c *cluster) writeMarkers(_ context.Context, m batch.Marker, partitions []state.Partition) (left []state.Partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m.CoordinatorEpoch = 0
	for _, p := range partitions {
		if p == far && c.farDown.Load() {
			left = append(left, p)
		} else if !slices.Contains(c.markers[p], m) {
			c.markers[p] = append(c.markers[p], m)
		}
	}
	return left
}

// awaitMarker returns the only marker of a partition.
func (c *cluster) awaitMarker(p state.Partition) batch.Marker {
	c.t.Helper()
	var markers []batch.Marker
	wait.For(c.t, "a marker in "+p.Topic, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		markers = c.markers[p]
		return len(markers) > 0
	})
	if len(markers) > 1 {
		c.t.Fatalf("%s has the markers %+v", p.Topic, markers)
	}
	return markers[0]
}

// ask repeats a request, as a client would, until a coordinator answers it.
func ask[T any](c *cluster, request func(*Coordinator) (T, error)) (answer T, err error) {
	c.t.Helper()
	wait.For(c.t, "a coordinator", func() bool {
		return slices.ContainsFunc(c.members, func(m *Coordinator) bool {
			answer, err = request(m)
			return !errors.Is(err, kerr.NotCoordinator)
		})
	})
	return answer, err
}

func (c *cluster) add(p state.Producer, partitions ...state.Partition) (int64, error) {
	return ask(c, func(m *Coordinator) (int64, error) {
		return m.Confirm(c.t.Context(), Claim{ID: id, Producer: p, Partitions: partitions, Add: true})
	})
}

func (c *cluster) commit(p state.Producer) (state.Producer, error) {
	return ask(c, func(m *Coordinator) (state.Producer, error) { return m.End(c.t.Context(), id, p, true, true) })
}

func (c *cluster) begin(timeout int32) state.Producer {
	c.t.Helper()
	p, err := ask(c, func(m *Coordinator) (state.Producer, error) {
		s, err := m.Init(c.t.Context(), id, state.NoProducer, state.Start{Timeout: timeout})
		return s.Producer, err
	})
	c.want(err, nil)
	_, err = c.add(p, near, far)
	c.want(err, nil)
	return p
}

// leader returns the host that serves.
func (c *cluster) leader() int32 {
	m, _ := ask(c, func(m *Coordinator) (*Coordinator, error) {
		_, err := m.Describe(c.t.Context(), id)
		return m, err
	})
	return int32(slices.Index(c.members, m) + 1)
}

func (c *cluster) want(err, want error) {
	c.t.Helper()
	if !errors.Is(err, want) {
		c.t.Fatalf("got %v, want %v", err, want)
	}
}

func TestSuccessorFinishesAHalfMarkedCommit(t *testing.T) {
	c := startCluster(t)
	p := c.begin(minute)
	c.farDown.Store(true)
	next, err := c.commit(p)
	c.want(err, nil)
	marker, old := c.awaitMarker(near), c.leader()
	c.Stop(old)
	c.members[old-1].Close()

	// The client never heard, and asks again. Its next transaction must wait.
	again, err := c.commit(p)
	if c.want(err, nil); again != next {
		t.Fatalf("the retry gave %v, not %v", again, next)
	}
	_, err = c.add(next, near)
	c.want(err, kerr.ConcurrentTransactions)

	c.farDown.Store(false)
	began, err := c.add(next, near)
	c.want(err, nil)
	if got := c.awaitMarker(far); got != marker || !got.Commit || began <= got.Decision || c.awaitMarker(near) != marker {
		t.Fatalf("far got %+v and near %+v, before transaction %d", got, marker, began)
	}
}

func TestSuccessorMarksWhatWasAddedWithoutAnEntry(t *testing.T) {
	c := startCluster(t)
	p, err := c.commit(c.begin(minute))
	c.want(err, nil)
	_, err = c.add(p, near)
	c.want(err, nil)
	began, err := c.add(p, far)
	c.want(err, nil)
	c.Stop(c.leader())
	_, err = c.commit(p)
	c.want(err, nil)
	wait.For(t, "the second commit in far", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return slices.ContainsFunc(c.markers[far], func(m batch.Marker) bool { return m.Commit && m.Decision > began })
	})
}

func TestCutOffLeaderMarksNothing(t *testing.T) {
	c := startCluster(t)
	p := c.begin(minute)
	old := c.leader()
	c.Isolate(old)
	_, err := c.members[old-1].End(t.Context(), id, p, true, true)
	c.want(err, kerr.NotCoordinator)
	_, err = ask(c, func(m *Coordinator) (state.Producer, error) { return m.End(t.Context(), id, p, false, true) })
	c.want(err, nil)
	if c.awaitMarker(near).Commit || c.awaitMarker(far).Commit {
		t.Fatal("a commit that was never replicated reached a partition")
	}
}

func TestSuccessorKeepsTheTimeout(t *testing.T) {
	c := startCluster(t)
	p := c.begin(1000)
	c.Stop(c.leader())
	if m := c.awaitMarker(far); m.Commit || m.Epoch <= p.Epoch {
		t.Fatalf("the timeout wrote %+v", m)
	}
	_, err := c.commit(p)
	c.want(err, kerr.ProducerFenced)
}

// Ending transactions is what makes room, so no limit may refuse it.
func TestOverfullShardEndsTransactionsAndRemembersLess(t *testing.T) {
	c := startCluster(t)
	p, err := c.commit(c.begin(minute))
	c.want(err, nil)
	_, err = c.add(p, near, far)
	c.want(err, nil)
	ended, err := ask(c, func(m *Coordinator) (state.State, error) {
		if l, err := m.leaderOf(id); err == nil {
			l.Lock()
			l.bytes = 3 * maxShardBytes
			l.Unlock()
		}
		if _, err := m.End(t.Context(), id, p, true, true); err != nil {
			return state.State{}, err
		}
		return m.Describe(t.Context(), id)
	})
	if c.want(err, nil); ended.Phase != state.Committed || len(ended.Likely) > 0 {
		t.Fatalf("the id is left as %+v", ended)
	}
}

func TestAShardStopsAtAnUnknownEntry(t *testing.T) {
	c := startCluster(t)
	wait.For(t, "the preferred leader", func() bool { return c.leader() == 1 })
	m := c.members[0]
	newer := state.Encode(map[string]any{"id": id, "newer": true})
	wait.For(t, "the preferred leader's replica to stop", func() bool {
		if l, err := m.leaderOf(id); err == nil {
			l.Lock()
			_, _ = l.Propose(newer) // again, if the session has ended
			l.Unlock()
		}
		_, running := c.Host(1).LogBytes(1)
		return !running
	})
	_, err := m.Describe(t.Context(), id)
	c.want(err, kerr.NotCoordinator)
}
