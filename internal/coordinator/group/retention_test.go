package group

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
)

func reading(topic string) classic.JoinRequest {
	r := joining("")
	r.Protocols[0].Metadata = (&kmsg.ConsumerMemberMetadata{Topics: []string{topic}}).AppendTo(nil)
	return r
}

func TestOffsetsThatAreNotInUseExpireIfTheClusterAsks(t *testing.T) {
	c := startCluster(t, 3)
	m := c.leader(nil)
	kept := []string{"reads it", "g", "left lately", "rebalances", "not consumers", "in a transaction"}
	gone := []string{"idle", "reads another topic"}
	for _, group := range append(gone, kept...) {
		m.write(t, oldCommit(group, 3*day))
	}
	m.joinAlone(t, "reads it", reading("t"))
	m.joinAlone(t, "reads another topic", reading("another"))
	m.expectBeat(t, managed.Consumer, "x", 0, nil)
	_, err := m.Leave(t.Context(), "left lately", []classic.Identity{m.joinAlone(t, "left lately", reading("t"))})
	expect(t, "leaving", err, nil)
	connect := reading("another")
	connect.ProtocolType = "connect"
	m.joinAlone(t, "not consumers", connect)
	m.write(t, &store.Stage{Producer: 1, Began: 1, Commit: *oldCommit("in a transaction", 3*day)})
	asked := oldCommit("asked for more", 3*day)
	asked.Topics[0].Offsets[0].Retention = (30 * day).Milliseconds()
	m.write(t, asked, oldCommit("recent", day-time.Hour))

	// What the next coordinator needs for its decision is all in the log.
	c.Isolate(m.id)
	m = c.leader(m)
	expect(t, "joining", m.Join(t.Context(), "rebalances", reading("another")).Err, nil)
	m.retention.Store(int64(day))
	m.sweepAfter(t, 0)
	for _, group := range append(kept, "asked for more", "recent") {
		m.expectOffset(t, group, "t", 1)
	}
	for _, group := range gone {
		m.expectOffset(t, group, "t", -1)
	}
	if state, _, _ := m.Describe("idle"); state != classic.Dead {
		t.Errorf("the expired group is %s", state)
	}
	m.sweepAfter(t, day+time.Hour)
	m.expectOffset(t, "left lately", "t", -1)
	m.expectOffset(t, "reads it", "t", 1)
}

func TestNoOffsetExpiresByAStaleRetention(t *testing.T) {
	m := startCluster(t, 1).leader(nil)
	m.write(t, oldCommit("idle", 3*day))
	for _, sync := range []func() error{
		func() error { return errors.New("the controller is out of reach") },
		func() error { m.retention.Store(int64(4 * day)); return nil },
	} {
		m.syncMetadata.Store(&sync)
		m.retention.Store(int64(day))
		m.sweepAfter(t, 0)
		m.expectOffset(t, "idle", "t", 1)
	}
}

// A sweep decides on the applied state, so a commit or a member may be ahead of it in the log.
func TestExpiryUndoesNothingAheadOfItInTheLog(t *testing.T) {
	m := startCluster(t, 1).leader(nil)
	before := time.Now().Add(-day).UnixMilli()
	m.write(t,
		oldCommit("commits", 0), &store.Lapse{Group: "commits", Before: before},
		oldCommit("joins", 3*day), &store.SaveGeneration{Group: "joins", Time: time.Now().UnixMilli()}, &store.Lapse{Group: "joins", Before: before},
	)
	m.expectOffset(t, "commits", "t", 1)
	m.expectOffset(t, "joins", "t", 1)
}
