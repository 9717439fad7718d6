package group

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// The numbers are spelled out because stored groups depend on them.
func TestShardMappingIsFixed(t *testing.T) {
	c := NewCoordinator(Config{Shards: 12})
	defer c.Close()
	for group, want := range map[string]int32{"": 0, "123456789": 0xCBF43926 % 12, "a": 0xE8B7BE43 % 12} {
		if got, err := c.Shard(group); got != want || err != nil {
			t.Errorf("group %q maps to shard %d (%v), want %d", group, got, err, want)
		}
	}
}

func TestACutOffCoordinatorLetsGo(t *testing.T) {
	c := startCluster(t, 3)
	old := c.leader(nil)
	who := old.joinAlone(t, "g", joining(""))
	expect(t, "committing", old.Commit(t.Context(), "offsets", outsider("t", 1)), nil)

	// One group waits for a rejoin, and another for its leader's assignment.
	parked := make(chan error, 2)
	go func() { parked <- old.Join(t.Context(), "g", joining("")).Err }()
	first := old.Join(t.Context(), "h", joining(""))
	go func() {
		joined := old.Join(t.Context(), "h", joining(""))
		parked <- old.Sync(t.Context(), "h", classic.SyncRequest{Identity: classic.Identity{MemberID: joined.MemberID}, Generation: 2}).Err
	}()
	rejoin := joining("")
	rejoin.MemberID = first.MemberID
	wait.For(t, "the second generation", func() bool { return old.Join(t.Context(), "h", rejoin).Generation == 2 })
	wait.For(t, "a parked join and sync", func() bool {
		l := old.state()
		l.Lock()
		defer l.Unlock()
		return len(l.joins) == 1 && len(l.syncs) == 1
	})

	c.Isolate(old.id)
	_, err := old.offset(t.Context(), "offsets", "t")
	expect(t, "reading while cut off", err, kerr.NotCoordinator)
	expect(t, "committing while cut off", old.Commit(t.Context(), "offsets", outsider("t", 2)), kerr.NotCoordinator)
	expect(t, "a parked request", <-parked, kerr.NotCoordinator)
	expect(t, "a parked request", <-parked, kerr.NotCoordinator)

	next := c.leader(old)
	next.expectOffset(t, "offsets", "t", 1)
	expect(t, "a heartbeat after the failover", next.Heartbeat(t.Context(), "g", who, 1), nil)
}

func TestLaggingMetadataLosesNoOffsets(t *testing.T) {
	c := startCluster(t, 3)
	old := c.leader(nil)
	newer := founding.with("fresh", 2).with("t", 3)
	old.metadata.Store(newer)
	expect(t, "committing", old.Commit(t.Context(), "g", outsider("fresh", 5)), nil)
	expect(t, "committing", old.Commit(t.Context(), "g", outsider("t", 6)), nil)

	c.Isolate(old.id)
	next := c.leader(old)
	next.state().sweep(time.Now())
	_, err := next.offset(t.Context(), "g", "fresh")
	expect(t, "reading with old metadata", err, kerr.CoordinatorLoadInProgress)
	expect(t, "committing with old metadata", next.Commit(t.Context(), "g", outsider("t", 0)), kerr.CoordinatorLoadInProgress)

	next.metadata.Store(newer)
	expect(t, "committing behind the sweep", next.Commit(t.Context(), "other", outsider("t", 0)), nil)
	next.expectOffset(t, "g", "fresh", 5)
	next.expectOffset(t, "g", "t", 6)

	next.metadata.Store(newer.with("fresh", 0))
	next.expectOffset(t, "g", "fresh", -1)
	next.state().sweep(time.Now())
	wait.For(t, "the other replicas to drop the deleted topic", func() bool {
		for _, m := range c.members {
			if m != old && len(m.shards.Store(0).Topics()) != 1 {
				return false
			}
		}
		return true
	})
	next.expectOffset(t, "g", "t", 6)
}

func TestAFencedMembersCommitsComeFirst(t *testing.T) {
	m := startCluster(t, 1).leader(nil)
	old := m.joinAlone(t, "g", joining("i"))
	commit := func(who classic.Identity, offset int64) error {
		r := outsider("t", offset)
		r.Identity, r.Generation = who, 1
		return m.Commit(t.Context(), "g", r)
	}
	var zombies sync.WaitGroup
	var commits atomic.Int32
	for range 16 {
		zombies.Go(func() {
			var err error
			for ; err == nil; commits.Add(1) {
				err = commit(old, 1)
			}
			if !errors.Is(err, kerr.FencedInstanceID) {
				t.Errorf("the old self got %v", err)
			}
		})
	}
	wait.For(t, "commits to flow", func() bool { return commits.Load() > 50 })
	joined := m.Join(t.Context(), "g", joining("i"))
	expect(t, "the successor's commit", commit(classic.Identity{MemberID: joined.MemberID, InstanceID: "i"}, 2), nil)
	zombies.Wait()
	m.expectOffset(t, "g", "t", 2)
}

// A refused write of membership aborts the session, though the replica may still lead.
func TestAnAbortedSessionRestartsFromTheStore(t *testing.T) {
	c := startCluster(t, 1)
	m := c.leader(nil)
	who := m.joinAlone(t, "g", joining(""))
	parked := make(chan error)
	go func() { parked <- m.Join(t.Context(), "g", joining("")).Err }()
	wait.For(t, "the rebalance", func() bool { return m.Heartbeat(t.Context(), "g", who, 1) != nil })

	m.state().Abort()
	expect(t, "the parked join", <-parked, kerr.NotCoordinator)
	expect(t, "a heartbeat in the stored generation", c.leader(nil).Heartbeat(t.Context(), "g", who, 1), nil)
}

func TestSilentMembersLeaveNothingBehind(t *testing.T) {
	m := startCluster(t, 1).leader(nil)
	r := joining("")
	r.SessionTimeout = classic.MinSessionTimeout
	expect(t, "joining", m.Join(t.Context(), "g", r).Err, nil)
	r.RequireID = true
	expect(t, "asking for an id", m.Join(t.Context(), "h", r).Err, kerr.MemberIDRequired)
	wait.For(t, "the sessions to lapse", func() bool {
		l := m.state()
		l.Lock()
		defer l.Unlock()
		return len(l.live) == 0 && l.memberBytes == 0 && len(l.joins) == 0
	})
	if got := fmt.Sprint(m.List()); got != "[{g classic Empty consumer}]" {
		t.Errorf("the groups are %s", got)
	}
}

func TestShardLimits(t *testing.T) {
	// fill repeats a request until it is refused, which must be near the limit.
	fill := func(t *testing.T, fit int, request func(group string) error) {
		t.Helper()
		for i := range 2 * fit {
			if err := request(fmt.Sprint(i)); err != nil {
				expect(t, "filling the shard", err, kerr.PolicyViolation)
				if i < fit*9/10 || i > fit {
					t.Fatalf("%d requests fit, want about %d", i, fit)
				}
				return
			}
		}
		t.Fatal("the shard never filled")
	}
	t.Run("groups", func(t *testing.T) {
		m := startCluster(t, 1).leader(nil)
		r := joining("")
		r.RequireID = true
		fill(t, maxShardGroups, func(group string) error {
			if err := m.Join(t.Context(), group, r).Err; !errors.Is(err, kerr.MemberIDRequired) {
				return err
			}
			return nil
		})
		expect(t, "a commit for a new group", m.Commit(t.Context(), "new", outsider("t", 1)), kerr.PolicyViolation)
		expect(t, "deleting a group", m.Delete(t.Context(), []string{"0"})[0], nil)
		expect(t, "a commit for a new group", m.Commit(t.Context(), "new", outsider("t", 1)), nil)
	})
	t.Run("members", func(t *testing.T) {
		m := startCluster(t, 1).leader(nil)
		r := joining("")
		r.Protocols[0].Metadata = make([]byte, classic.MaxMetadataBytes)
		fill(t, maxShardMemberBytes/classic.MaxMetadataBytes, func(group string) error { return m.Join(t.Context(), group, r).Err })
	})
	t.Run("offsets", func(t *testing.T) {
		m := startCluster(t, 1).leader(nil)
		fill(t, maxShardOffsetBytes>>20, func(group string) error { return m.Commit(t.Context(), group, bulky(1<<20)) })
		expect(t, "a commit that adds nothing", m.Commit(t.Context(), "0", bulky(1<<20)), nil)
	})
	t.Run("one commit", func(t *testing.T) {
		m := startCluster(t, 1).leader(nil)
		expect(t, "a huge commit", m.Commit(t.Context(), "g", bulky(maxWriteBytes)), kerr.InvalidCommitOffsetSize)
	})
	t.Run("backlog", func(t *testing.T) {
		m := startCluster(t, 1).leader(nil)
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		m.applying.Lock()
		stalled := m.Commit(gone, "g", bulky(maxWriteBytes*3/4))
		committing, joining := m.Commit(gone, "g", outsider("t", 1)), m.Join(gone, "g", joining("")).Err
		m.applying.Unlock()
		expect(t, "a commit whose client has gone", stalled, kerr.NotCoordinator)
		expect(t, "committing", committing, kerr.CoordinatorLoadInProgress)
		expect(t, "joining", joining, kerr.CoordinatorLoadInProgress)
		m.write(t)
		expect(t, "committing", m.Commit(t.Context(), "g", outsider("t", 1)), nil)
	})
}

// bulky returns a commit with size bytes of metadata.
func bulky(size int) CommitRequest {
	r := outsider("t", 0)
	r.Topics[0].Offsets = nil
	metadata := strings.Repeat("m", MaxOffsetMetadataBytes)
	for partition := range int32(size / MaxOffsetMetadataBytes) {
		r.Topics[0].Offsets = append(r.Topics[0].Offsets, Offset{Partition: partition, Metadata: metadata})
	}
	return r
}

func TestAShardStopsAtAnUnknownEntry(t *testing.T) {
	c := startCluster(t, 1)
	m := c.leader(nil)
	l := m.state()
	l.Lock()
	_, err := l.Propose([]byte{formats.GroupRecord, 99})
	l.Unlock()
	expect(t, "proposing", err, nil)
	wait.For(t, "the shard to have no leader", func() bool {
		_, led := c.Host(m.id).Leader(1)
		return !led
	})
	expect(t, "committing", m.Commit(t.Context(), "g", outsider("t", 1)), kerr.NotCoordinator)
}
