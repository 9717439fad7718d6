package group

import (
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

func openSince(producer, began int64) Transaction {
	return Transaction{ProducerID: producer, Confirm: func(context.Context, int32) (int64, error) { return began, nil }}
}

func (m *member) end(t *testing.T, producer, decision int64, commit bool) {
	t.Helper()
	expect(t, "ending", m.EndTransaction(t.Context(), 0, batch.Marker{ProducerID: producer, Decision: decision, Commit: commit}), nil)
}

func (m *member) expectStability(t *testing.T, want error) {
	t.Helper()
	for _, topics := range [][]Partitions{nil, {{Topic: "t", Partitions: []int32{0}}}} {
		reader := m.NewReader()
		reader.RequireStable = true
		found, err := reader.Offsets(t.Context(), FetchRequest{Group: "g", Topics: topics})
		expect(t, "fetching", err, nil)
		expect(t, "the offset", found[0].Offsets[0].Err, want)
	}
}

func TestStagedOffsetsOutliveTheirCoordinator(t *testing.T) {
	c := startCluster(t, 3)
	old := c.leader(nil)
	expect(t, "staging", old.Stage(t.Context(), "g", openSince(7, 1), outsider("t", 10)), nil)
	c.Host(old.id).Resign(t.Context())

	m := c.leader(old)
	m.expectOffset(t, "g", "t", -1)
	m.expectStability(t, kerr.UnstableOffsetCommit)
	m.end(t, 7, 2, true)
	m.expectOffset(t, "g", "t", 10)
	m.expectStability(t, nil)
}

func TestLateMarkersAndLateOffsetsHaveNoEffect(t *testing.T) {
	m := startCluster(t, 1).leader(nil)
	expect(t, "committing", m.Commit(t.Context(), "g", outsider("t", 1)), nil)
	expect(t, "staging", m.Stage(t.Context(), "g", openSince(7, 3), outsider("t", 10)), nil)
	m.end(t, 7, 2, true)
	m.expectStability(t, kerr.UnstableOffsetCommit)
	m.end(t, 7, 4, false)
	m.expectOffset(t, "g", "t", 1)

	for epoch, want := range []error{kerr.InvalidTxnState, kerr.InvalidProducerEpoch} {
		overtaken := Transaction{ProducerID: 7, Confirm: func(ctx context.Context, shard int32) (int64, error) {
			return 5, m.EndTransaction(ctx, shard, batch.Marker{ProducerID: 7, Epoch: int16(epoch), Decision: 6})
		}}
		expect(t, "staging behind the marker", m.Stage(t.Context(), "g", overtaken, outsider("t", 20)), want)
		m.expectStability(t, nil)
	}
	if left := len(m.state().confirming); left != 0 {
		t.Fatalf("%d producers are still remembered", left)
	}
}

func TestTheOffsetSentLastWins(t *testing.T) {
	m := startCluster(t, 1).leader(nil)
	for producer := range int64(3) {
		expect(t, "staging", m.Stage(t.Context(), "g", openSince(producer, 1), outsider("t", 10+producer)), nil)
	}
	snapshot := m.shards.Store(0).Freeze()()
	expect(t, "restoring", m.shards.Store(0).Restore(snapshot), nil)
	m.end(t, 1, 2, true)
	m.end(t, 0, 2, true)
	m.expectOffset(t, "g", "t", 11)
	m.expectStability(t, kerr.UnstableOffsetCommit)
	expect(t, "committing", m.Commit(t.Context(), "g", outsider("t", 5)), nil)
	m.end(t, 2, 2, true)
	m.expectOffset(t, "g", "t", 5)

	expect(t, "staging", m.Stage(t.Context(), "g", openSince(1, 3), outsider("t", 30)), nil)
	expect(t, "deleting", m.Delete(t.Context(), []string{"g"})[0], nil)
	m.end(t, 1, 4, true)
	m.expectOffset(t, "g", "t", -1)
}

func TestStagingIsFencedByGeneration(t *testing.T) {
	m := startCluster(t, 1).leader(nil)
	r := outsider("t", 1)
	who := m.joinAlone(t, "g", joining(""))
	expect(t, "naming no member", m.Stage(t.Context(), "g", openSince(7, 1), r), nil)
	r.Identity, r.Generation = who, 1
	expect(t, "a member", m.Stage(t.Context(), "g", openSince(7, 1), r), nil)
	r.Generation = 0
	expect(t, "an old generation", m.Stage(t.Context(), "g", openSince(7, 1), r), kerr.IllegalGeneration)
	r.MemberID = "gone"
	expect(t, "a stranger", m.Stage(t.Context(), "g", openSince(7, 1), r), kerr.UnknownMemberID)
}
