package group

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// beat sends a full heartbeat from a member that owns nothing.
func (m *member) beat(t *testing.T, kind managed.Kind, id string, epoch int32) (managed.Reply, error) {
	return m.ManagedHeartbeat(t.Context(), kind, "g", managed.Request{
		MemberID: id, Epoch: epoch, Topics: []string{"t"}, RebalanceTimeout: new(time.Minute), Owned: new(assign.Set),
	})
}

func (m *member) expectBeat(t *testing.T, kind managed.Kind, id string, epoch int32, want error) {
	t.Helper()
	_, err := m.beat(t, kind, id, epoch)
	expect(t, fmt.Sprintf("%s member %s in epoch %d", kind, id, epoch), err, want)
}

func (m *member) expectList(t *testing.T, want string) {
	t.Helper()
	if got := fmt.Sprint(m.List()); got != want {
		t.Fatalf("the groups are %s, want %s", got, want)
	}
}

func TestAnEmptyGroupChangesProtocolAndKeepsItsOffsets(t *testing.T) {
	m := startCluster(t, 1).leader(nil)
	expect(t, "committing", m.Commit(t.Context(), "g", outsider("t", 5)), nil)
	who := m.joinAlone(t, "g", joining(""))
	m.expectBeat(t, managed.Consumer, "x", 0, kerr.GroupIDNotFound) // who has no subscription
	_, err := m.Leave(t.Context(), "g", []classic.Identity{who})
	expect(t, "leaving", err, nil)
	m.expectBeat(t, managed.Share, "x", 0, kerr.GroupIDNotFound)

	m.expectBeat(t, managed.Consumer, "x", 0, nil)
	m.expectList(t, "[{g consumer Stable consumer}]")
	m.expectOffset(t, "g", "t", 5)
	expect(t, "a member with no subscription", m.Join(t.Context(), "g", joining("")).Err, kerr.InconsistentGroupProtocol)
	expect(t, "a classic heartbeat", m.Heartbeat(t.Context(), "g", who, 1), kerr.UnknownMemberID)
	expect(t, "an outsider", m.Commit(t.Context(), "g", outsider("t", 6)), kerr.UnknownMemberID)
	expect(t, "deleting", m.Delete(t.Context(), []string{"g"})[0], kerr.NonEmptyGroup)
	doomed := outsider("t", 0).Topics
	expect(t, "deleting offsets", m.DeleteOffsets(t.Context(), "g", doomed), nil)
	expect(t, "a subscribed topic", doomed[0].Offsets[0].Err, kerr.GroupSubscribedToTopic)

	m.expectBeat(t, managed.Consumer, "x", -1, nil)
	m.expectList(t, "[{g consumer Empty consumer}]")
	m.joinAlone(t, "g", joining(""))
	m.expectList(t, "[{g classic Stable consumer}]")
	m.expectOffset(t, "g", "t", 5)
}

func TestANewCoordinatorGrantsNothingThatIsHeld(t *testing.T) {
	c := startCluster(t, 3)
	old := c.leader(nil)
	old.metadata.Store(founding.with("u", 2))
	old.expectBeat(t, managed.Consumer, "x", 0, nil)
	c.Host(old.id).Resign(t.Context())

	m := c.leader(old)
	m.expectBeat(t, managed.Consumer, "y", 0, kerr.CoordinatorLoadInProgress)
	m.metadata.Store(old.metadata.Load())
	if reply, err := m.beat(t, managed.Consumer, "y", 0); err != nil || reply.Epoch != 2 || len(*reply.Assignment) != 0 {
		t.Fatalf("got %+v, %v", reply, err)
	}
	errs, err := m.Leave(t.Context(), "g", []classic.Identity{{MemberID: "x"}})
	expect(t, "an operator's request", err, nil)
	expect(t, "removing a member", errs[0], nil)
	if reply, err := m.beat(t, managed.Consumer, "y", 2); err != nil || len(*reply.Assignment) != 2 {
		t.Fatalf("got %+v, %v", reply, err)
	}
	m.expectBeat(t, managed.Consumer, "y", -1, nil)
	wait.For(t, "the group to leave memory", func() bool {
		l := m.state()
		l.Lock()
		defer l.Unlock()
		return len(l.managed) == 0 && l.memberBytes == 0
	})
}

func TestAShareGroupKeepsItsNameUntilItIsDeleted(t *testing.T) {
	m := startCluster(t, 1).leader(nil)
	incarnation := func(create bool, want error) int64 {
		t.Helper()
		number, err := m.ShareIncarnation(t.Context(), "g", create)
		expect(t, "asking for the incarnation", err, want)
		return number
	}
	incarnation(false, kerr.GroupIDNotFound)
	m.expectBeat(t, managed.Share, "x", 0, nil)
	first := incarnation(false, nil)
	m.expectBeat(t, managed.Share, "x", -1, nil)

	m.state().sweep(time.Now().Add(century))
	expect(t, "a write behind the sweep", m.Commit(t.Context(), "other", outsider("t", 1)), nil)
	m.expectList(t, "[{g share Empty share} {other classic Empty }]")
	m.expectBeat(t, managed.Consumer, "x", 0, kerr.GroupIDNotFound)
	expect(t, "a classic member", m.Join(t.Context(), "g", joining("")).Err, kerr.InconsistentGroupProtocol)
	expect(t, "committing", m.Commit(t.Context(), "g", outsider("t", 1)), kerr.GroupIDNotFound)
	_, err := m.offset(t.Context(), "g", "t")
	expect(t, "fetching", err, kerr.GroupIDNotFound)
	expect(t, "restoring", m.shards.Store(0).Restore(m.shards.Store(0).Freeze()()), nil)
	if again := incarnation(true, nil); again != first {
		t.Fatalf("incarnation %d became %d", first, again)
	}

	expect(t, "deleting", m.Delete(t.Context(), []string{"g"})[0], nil)
	incarnation(false, kerr.GroupIDNotFound)
	expect(t, "restoring", m.shards.Store(0).Restore(m.shards.Store(0).Freeze()()), nil)
	if next := incarnation(true, nil); next <= first {
		t.Fatalf("incarnation %d followed %d", next, first)
	}
}
