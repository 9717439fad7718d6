package classic

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

var epoch = time.Unix(1e9, 0)

func newcomer(id string, metadataBytes int) JoinRequest {
	return JoinRequest{
		NewID: id, SessionTimeout: time.Minute, RebalanceTimeout: time.Minute,
		ProtocolType: "consumer", Protocols: []Protocol{{"range", make([]byte, metadataBytes)}},
	}
}

// joinError returns the error that a join gets at once, if any.
func joinError(g *Group, r JoinRequest, room int) error {
	g.Join(epoch, 1, r, room)
	for _, reply := range g.Drain().Joins {
		return reply.Err
	}
	return nil
}

func TestOversizedJoinsLeaveNothingBehind(t *testing.T) {
	long := strings.Repeat("x", maxNameBytes+1)
	for name, test := range map[string]struct {
		spoil func(*JoinRequest)
		want  error
	}{
		"instance id":   {func(r *JoinRequest) { r.InstanceID = long }, kerr.InvalidRequest},
		"protocol type": {func(r *JoinRequest) { r.ProtocolType = long }, kerr.InvalidRequest},
		"protocol name": {func(r *JoinRequest) { r.Protocols[0].Name = long }, kerr.InvalidRequest},
		"protocols":     {func(r *JoinRequest) { r.Protocols = make([]Protocol, maxProtocols+1) }, kerr.InvalidRequest},
		"no protocols":  {func(r *JoinRequest) { r.Protocols = nil }, kerr.InconsistentGroupProtocol},
		"no type":       {func(r *JoinRequest) { r.ProtocolType = "" }, kerr.InconsistentGroupProtocol},
		"metadata":      {func(r *JoinRequest) { *r = newcomer("a", MaxMetadataBytes+1) }, kerr.MessageTooLarge},
		"shard's room":  {func(r *JoinRequest) { *r = newcomer("a", 5000) }, kerr.PolicyViolation},
	} {
		g, r := newGroup(), newcomer("a", 0)
		test.spoil(&r)
		if err := joinError(g, r, 4096); !errors.Is(err, test.want) || !g.Idle() || g.Bytes() != 0 {
			t.Errorf("%s: got %v with %d bytes kept, want %v", name, err, g.Bytes(), test.want)
		}
	}
}

func TestAGroupFillsUp(t *testing.T) {
	for name, test := range map[string]struct {
		metadata  int
		requireID bool
		fit       int
	}{
		"members": {fit: MaxMembers},
		"pending": {requireID: true, fit: maxPending},
		"bytes":   {metadata: MaxMetadataBytes, fit: maxGroupBytes/MaxMetadataBytes - 1},
	} {
		g := newGroup()
		for i := range test.fit + 1 {
			r := newcomer(fmt.Sprint(i), test.metadata)
			r.RequireID = test.requireID
			if err := joinError(g, r, maxGroupBytes); errors.Is(err, kerr.GroupMaxSizeReached) != (i == test.fit) {
				t.Fatalf("%s: join %d of %d that fit gave %v", name, i+1, test.fit, err)
			}
		}
	}
}

func TestOversizedAssignmentsAreNotStored(t *testing.T) {
	for size, want := range map[int]error{maxAssignmentBytes + 1: kerr.MessageTooLarge, 5000: kerr.PolicyViolation} {
		g := newGroup()
		if err := joinError(g, newcomer("a", 0), maxGroupBytes); err != nil {
			t.Fatal(err)
		}
		g.Sync(epoch, 2, SyncRequest{Identity: Identity{MemberID: "a"}, Generation: 1, Assignments: map[string][]byte{"a": make([]byte, size)}}, 4096)
		actions := g.Drain()
		if len(actions.Syncs) != 1 || !errors.Is(actions.Syncs[0].Err, want) || len(actions.Saves) > 0 || g.State() != PreparingRebalance {
			t.Errorf("%d bytes: got %+v in state %s, want %v", size, actions.Syncs, g.State(), want)
		}
	}
}

func TestAFullShardLetsGroupsRebalance(t *testing.T) {
	assignments := map[string][]byte{"a": make([]byte, 1000)}
	r := newcomer("a", 1000)
	g := newGroup()
	for i, room := range []int{maxGroupBytes, 0} {
		if err := joinError(g, r, room); err != nil {
			t.Fatal(err)
		}
		r.MemberID = "a"
		g.Sync(epoch, 2, SyncRequest{Identity: r.Identity, Generation: int32(i + 1), Assignments: assignments}, room)
		g.Saved(epoch, uint64(i+1))
		if syncs := g.Drain().Syncs; len(syncs) != 1 || syncs[0].Err != nil {
			t.Fatalf("with room for %d bytes, sync gave %+v", room, syncs)
		}
	}
}
