package group

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/test/rig/wait"
)

const (
	day     = 24 * time.Hour
	century = 36500 * day
)

// write puts records into the log behind the coordinator's checks.
func (m *member) write(t *testing.T, records ...store.Record) {
	t.Helper()
	l := m.state()
	l.Lock()
	defer l.Unlock()
	for _, r := range records {
		_, err := l.Propose(store.Encode(r))
		expect(t, "proposing", err, nil)
	}
	expect(t, "writing", shard.Committed(t.Context(), l.LastProposal()), nil)
}

func (m *member) sweepAfter(t *testing.T, d time.Duration) {
	t.Helper()
	m.state().sweep(time.Now().Add(d))
	m.write(t)
}

// oldCommit is offset 1 in topic t, as feature level 1 stored it some time ago.
func oldCommit(group string, age time.Duration) *store.Commit {
	offset := store.Offset{Offset: 1, Time: time.Now().Add(-age).UnixMilli(), Retention: (7 * day).Milliseconds()}
	return &store.Commit{Group: group, Topics: []store.TopicOffsets{{Topic: store.Topic{Name: "t", ID: [16]byte{1}}, Offsets: []store.Offset{offset}}}}
}

// crowd adds groups "0" and up, of which each has been idle a second longer than the next.
func (m *member) crowd(t *testing.T, count int) {
	t.Helper()
	records := make([]store.Record, count)
	for i := range records {
		records[i] = oldCommit(fmt.Sprint(i), 10*day-time.Duration(i)*time.Second)
	}
	m.write(t, records...)
}

func TestOffsetsLastAsLongAsTheirTopic(t *testing.T) {
	m := startCluster(t, 1).leader(nil)
	m.write(t, oldCommit("older release", 0))
	for _, group := range []string{"only commits", "left classic", "reads another topic", "g"} {
		expect(t, "committing", m.Commit(t.Context(), group, outsider("t", 1)), nil)
	}
	_, err := m.Leave(t.Context(), "left classic", []classic.Identity{m.joinAlone(t, "left classic", joining(""))})
	expect(t, "leaving", err, nil)
	m.expectBeat(t, managed.Consumer, "x", 0, nil)
	m.expectBeat(t, managed.Consumer, "x", -1, nil)
	elsewhere := joining("")
	elsewhere.Protocols[0].Metadata = (&kmsg.ConsumerMemberMetadata{Topics: []string{"another"}}).AppendTo(nil)
	m.joinAlone(t, "reads another topic", elsewhere)

	m.sweepAfter(t, century)
	for _, group := range []string{"older release", "only commits", "left classic", "reads another topic", "g"} {
		m.expectOffset(t, group, "t", 1)
	}
	m.metadata.Store(founding.with("t", 0))
	m.sweepAfter(t, century)
	m.sweepAfter(t, century)
	m.expectList(t, "[{reads another topic classic Stable consumer}]")
}

func TestARetentionThatWasAskedForRunsOnlyWithoutMembers(t *testing.T) {
	m := startCluster(t, 1).leader(nil)
	m.write(t, oldCommit("mixed", 10*day))
	r := outsider("t", 1)
	r.Retention = day
	for _, group := range []string{"idle", "stable", "joining"} {
		expect(t, "committing", m.Commit(t.Context(), group, r), nil)
	}
	r.Topics[0].Offsets[0].Partition = 1
	expect(t, "committing", m.Commit(t.Context(), "mixed", r), nil)
	m.joinAlone(t, "stable", joining(""))
	expect(t, "joining", m.Join(t.Context(), "joining", joining("")).Err, nil)

	m.sweepAfter(t, day-time.Hour)
	m.expectOffset(t, "idle", "t", 1)
	m.sweepAfter(t, day)
	m.expectOffset(t, "idle", "t", -1)
	for _, group := range []string{"stable", "joining", "mixed"} {
		m.expectOffset(t, group, "t", 1)
	}
	if state, _, _ := m.Describe("idle"); state != classic.Dead {
		t.Errorf("the expired group is %s", state)
	}
}

func TestACrowdedShardDropsItsLongestIdleGroups(t *testing.T) {
	m := startCluster(t, 1).leader(nil)
	m.sweepAfter(t, 0)
	m.write(t,
		oldCommit("has a member", 20*day), oldCommit("commits", 20*day), oldCommit("left lately", 20*day),
		&store.SaveGeneration{Group: "left lately", Time: time.Now().Add(-day).UnixMilli()},
		&store.Stage{Producer: 1, Began: 1, Commit: *oldCommit("in a transaction", 20*day)},
		&store.SaveChange{Group: "queue", Change: managed.Change{Kind: managed.Share}},
	)
	m.joinAlone(t, "has a member", joining(""))
	other := outsider("t", 1)
	other.Topics[0].Offsets[0].Partition = 1
	expect(t, "committing", m.Commit(t.Context(), "commits", other), nil)
	const spared, excess = 5, maxDrops + 10
	m.crowd(t, crowdedGroups-spared+excess)

	// A new group has the shard make room, long before a sweep is due.
	expect(t, "a new group", m.Commit(t.Context(), "new", outsider("t", 1)), nil)
	wait.For(t, "room", func() bool { return m.shards.Store(0).Len() <= crowdedGroups+1 })
	m.sweepAfter(t, 0)
	m.expectOffset(t, fmt.Sprint(excess), "t", -1)
	for _, group := range []string{fmt.Sprint(excess + 1), "has a member", "commits", "left lately", "new"} {
		m.expectOffset(t, group, "t", 1)
	}
	_, err := m.ShareIncarnation(t.Context(), "queue", false)
	expect(t, "the queue", err, nil)
	if len(m.shards.Store(0).Unstable("in a transaction")) == 0 {
		t.Error("a transaction lost its offsets")
	}
	logged, err := os.ReadFile(m.logPath)
	expect(t, "reading the log", err, nil)
	if log := string(logged); strings.Count(log, "dropping an idle group") != excess+1 || !strings.Contains(log, " group=0 ") {
		t.Errorf("the log does not name each group that was dropped: %.500s", log)
	}
}

func TestOnlyIdleGroupsMakeRoomForOffsets(t *testing.T) {
	m := startCluster(t, 1).leader(nil)
	var err error
	groups := 0
	for ; err == nil; groups++ {
		err = m.Commit(t.Context(), fmt.Sprint(groups), bulky(1<<20))
	}
	expect(t, "filling the shard", err, kerr.PolicyViolation)
	m.sweepAfter(t, minIdle-time.Minute)
	m.expectOffset(t, "0", "t", 0)

	m.sweepAfter(t, minIdle+time.Minute)
	m.expectOffset(t, "0", "t", -1)
	m.expectOffset(t, fmt.Sprint(groups/4), "t", 0)
	expect(t, "a new group", m.Commit(t.Context(), "new", bulky(1<<20)), nil)
}

func TestDroppingAGroupUndoesNoCommit(t *testing.T) {
	m := startCluster(t, 1).leader(nil)
	const waking = 1000
	m.crowd(t, crowdedGroups+waking)
	var work sync.WaitGroup
	for i := range waking {
		if i == waking/2 {
			work.Go(func() { m.state().sweep(time.Now()) })
		}
		work.Go(func() {
			if err := m.Commit(t.Context(), fmt.Sprint(i), outsider("t", 2)); err != nil {
				t.Error(err)
			}
		})
	}
	work.Wait()
	m.sweepAfter(t, 0)
	for i := range waking {
		m.expectOffset(t, fmt.Sprint(i), "t", 2)
	}
}
