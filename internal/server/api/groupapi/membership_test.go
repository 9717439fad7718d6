package groupapi_test

import (
	"bytes"
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/test/rig/wait"
)

var overlongID = strings.Repeat("g", group.MaxGroupIDBytes+1)

func TestFindCoordinator(t *testing.T) {
	eachVersion(t, kmsg.FindCoordinator, func(t *testing.T, version int16, g *rawGroup) {
		find := func(keyType int8, key string) kmsg.FindCoordinatorResponseCoordinator {
			req := &kmsg.FindCoordinatorRequest{CoordinatorType: keyType, CoordinatorKey: key, CoordinatorKeys: []string{"first", key}}
			resp := ask[*kmsg.FindCoordinatorResponse](t, g.other, version, req)
			if version >= 4 {
				equal(t, "key", resp.Coordinators[1].Key, key)
				return resp.Coordinators[1]
			}
			return kmsg.FindCoordinatorResponseCoordinator{NodeID: resp.NodeID, ErrorCode: resp.ErrorCode, ErrorMessage: resp.ErrorMessage}
		}
		wait.For(t, "another broker to name the coordinator", func() bool { return find(0, g.id).NodeID == g.node })
		expect(t, "a long id", find(0, overlongID).ErrorCode, kerr.InvalidGroupID)
		if version >= 1 {
			wait.For(t, "a transaction's coordinator", func() bool { found := find(1, "txn"); return found.ErrorCode == 0 && found.NodeID > 0 })
			equal(t, "the node of an unknown type", find(9, "x").NodeID, -1)
			expect(t, "an unknown type", find(9, "x").ErrorCode, kerr.InvalidRequest)
		}
	})
}

func TestJoinGroup(t *testing.T) {
	eachVersion(t, kmsg.JoinGroup, func(t *testing.T, version int16, g *rawGroup) {
		join := func(addr string, req *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
			return ask[*kmsg.JoinGroupResponse](t, addr, version, req)
		}
		resp := join(g.other, g.joinRequest("", nil))
		expect(t, "at another broker", resp.ErrorCode, kerr.NotCoordinator)
		equal(t, "generation", resp.Generation, -1)
		equal(t, "a null protocol", resp.Protocol == nil, version >= 7)
		expect(t, "a stranger", join(g.addr, g.joinRequest("stranger", nil)).ErrorCode, kerr.UnknownMemberID)
		expect(t, "no group id", join(g.addr, (&rawGroup{}).joinRequest("", nil)).ErrorCode, kerr.InvalidGroupID)
		hasty := g.joinRequest("", nil)
		hasty.SessionTimeoutMillis = 1
		expect(t, "a short session", join(g.addr, hasty).ErrorCode, kerr.InvalidSessionTimeout)
		equal(t, "state after refusals", g.state(), "Dead")

		resp = join(g.addr, g.joinRequest("", nil))
		if version >= 4 {
			expect(t, "the first join", resp.ErrorCode, kerr.MemberIDRequired)
			resp = join(g.addr, g.joinRequest(resp.MemberID, nil))
		}
		expect(t, "joining", resp.ErrorCode, nil)
		if resp.Generation != 1 || *resp.Protocol != "range" || resp.LeaderID != resp.MemberID || !strings.HasPrefix(resp.MemberID, "tester-") ||
			len(resp.Members) != 1 || !bytes.Equal(resp.Members[0].ProtocolMetadata, subscription) || resp.Members[0].InstanceID != nil ||
			version >= 7 && *resp.ProtocolType != "consumer" {
			t.Fatalf("got %+v", resp)
		}
		if version < 5 {
			return
		}

		g = locate(t, shared, fresh())
		old := g.stabilize(new("i"))
		resp = join(g.addr, g.joinRequest("", new("i")))
		expect(t, "restarting", resp.ErrorCode, nil)
		equal(t, "generation", resp.Generation, 1)
		equal(t, "skip assignment", resp.SkipAssignment, version >= 9)
		equal(t, "told that it leads", resp.LeaderID == resp.MemberID && *resp.Members[0].InstanceID == "i", version >= 9)
		expect(t, "the old self", join(g.addr, g.joinRequest(old, new("i"))).ErrorCode, kerr.FencedInstanceID)
	})
}

func TestSyncGroup(t *testing.T) {
	eachVersion(t, kmsg.SyncGroup, func(t *testing.T, version int16, g *rawGroup) {
		member := g.join(new("i"))
		sync := func(change func(*kmsg.SyncGroupRequest)) *kmsg.SyncGroupResponse {
			req := g.syncRequest(member)
			change(req)
			return ask[*kmsg.SyncGroupResponse](t, g.addr, version, req)
		}
		expect(t, "a stranger", sync(func(r *kmsg.SyncGroupRequest) { r.MemberID = "x" }).ErrorCode, kerr.UnknownMemberID)
		expect(t, "another generation", sync(func(r *kmsg.SyncGroupRequest) { r.Generation = 2 }).ErrorCode, kerr.IllegalGeneration)
		if version >= 3 {
			expect(t, "an old self", sync(func(r *kmsg.SyncGroupRequest) { r.MemberID, r.InstanceID = "x", new("i") }).ErrorCode, kerr.FencedInstanceID)
		}
		if version >= 5 {
			expect(t, "no protocol", sync(func(r *kmsg.SyncGroupRequest) { r.Protocol = nil }).ErrorCode, kerr.InconsistentGroupProtocol)
			expect(t, "another type", sync(func(r *kmsg.SyncGroupRequest) { r.ProtocolType = new("x") }).ErrorCode, kerr.InconsistentGroupProtocol)
		}
		resp := sync(func(*kmsg.SyncGroupRequest) {})
		expect(t, "syncing", resp.ErrorCode, nil)
		equal(t, "assignment", string(resp.MemberAssignment), "mine")
		if version >= 5 {
			equal(t, "protocol", *resp.ProtocolType+" "+*resp.Protocol, "consumer range")
		}
	})
}

func TestHeartbeat(t *testing.T) {
	eachVersion(t, kmsg.Heartbeat, func(t *testing.T, version int16, g *rawGroup) {
		beat := func(addr, member string, generation int32) int16 {
			req := &kmsg.HeartbeatRequest{Group: g.id, MemberID: member, Generation: generation, InstanceID: new("i")}
			return ask[*kmsg.HeartbeatResponse](t, addr, version, req).ErrorCode
		}
		expect(t, "no such group", beat(g.addr, "x", 1), kerr.UnknownMemberID)
		member := g.stabilize(new("i"))
		expect(t, "a member", beat(g.addr, member, 1), nil)
		expect(t, "another generation", beat(g.addr, member, 0), kerr.IllegalGeneration)
		expect(t, "at another broker", beat(g.other, member, 1), kerr.NotCoordinator)
		if version >= 3 {
			expect(t, "an old self", beat(g.addr, "x", 1), kerr.FencedInstanceID)
		}
	})
}

func TestLeaveGroup(t *testing.T) {
	eachVersion(t, kmsg.LeaveGroup, func(t *testing.T, version int16, g *rawGroup) {
		req := &kmsg.LeaveGroupRequest{Group: g.id, MemberID: g.stabilize(new("i")), Members: []kmsg.LeaveGroupRequestMember{
			{MemberID: "x"}, {MemberID: "x", InstanceID: new("i")}, {InstanceID: new("i"), Reason: new("retired")},
		}}
		expect(t, "at another broker", ask[*kmsg.LeaveGroupResponse](t, g.other, version, req).ErrorCode, kerr.NotCoordinator)
		resp := ask[*kmsg.LeaveGroupResponse](t, g.addr, version, req)
		expect(t, "leaving", resp.ErrorCode, nil)
		equal(t, "state", g.state(), "Empty")
		if version < 3 {
			expect(t, "leaving again", ask[*kmsg.LeaveGroupResponse](t, g.addr, version, req).ErrorCode, kerr.UnknownMemberID)
			return
		}
		for i, want := range []*kerr.Error{kerr.UnknownMemberID, kerr.FencedInstanceID, nil} {
			expect(t, "one of a batch", resp.Members[i].ErrorCode, want)
		}
	})
}

func TestDescribeGroups(t *testing.T) {
	eachVersion(t, kmsg.DescribeGroups, func(t *testing.T, version int16, g *rawGroup) {
		describe := func(addr string) kmsg.DescribeGroupsResponseGroup {
			req := &kmsg.DescribeGroupsRequest{Groups: []string{g.id, g.id}, IncludeAuthorizedOperations: true}
			groups := ask[*kmsg.DescribeGroupsResponse](t, addr, version, req).Groups
			equal(t, "groups", len(groups), 1)
			return groups[0]
		}
		expect(t, "at another broker", describe(g.other).ErrorCode, kerr.NotCoordinator)
		equal(t, "state", describe(g.addr).State, "Dead")
		equal(t, "told that there is no group", describe(g.addr).ErrorCode == kerr.GroupIDNotFound.Code, version >= 6)

		member := g.join(new("i"))
		if got := describe(g.addr); got.State != "CompletingRebalance" || got.Protocol != "" || len(got.Members[0].ProtocolMetadata) > 0 {
			t.Fatalf("before the sync: %+v", got)
		}
		ask[*kmsg.SyncGroupResponse](t, g.addr, 5, g.syncRequest(member))
		got := describe(g.addr)
		if m := got.Members[0]; got.State != "Stable" || got.ProtocolType != "consumer" || got.Protocol != "range" ||
			m.MemberID != member || m.ClientID != "tester" || m.ClientHost != "127.0.0.1" || version >= 4 && *m.InstanceID != "i" ||
			!bytes.Equal(m.ProtocolMetadata, subscription) || string(m.MemberAssignment) != "mine" {
			t.Fatalf("after the sync: %+v", got)
		}
		operations := int32(math.MinInt32)
		if version >= 3 {
			operations = 1<<3 | 1<<6 | 1<<8 | 1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
		}
		equal(t, "operations", got.AuthorizedOperations, operations)
	})
}

func TestListGroups(t *testing.T) {
	eachVersion(t, kmsg.ListGroups, func(t *testing.T, version int16, g *rawGroup) {
		list := func(addr string, req *kmsg.ListGroupsRequest) string {
			for _, listed := range ask[*kmsg.ListGroupsResponse](t, addr, version, req).Groups {
				if listed.Group == g.id {
					return strings.TrimSpace(listed.ProtocolType + " " + listed.GroupState + " " + listed.GroupType)
				}
			}
			return "absent"
		}
		want := func(state string) string {
			return strings.Join([]string{"consumer", state, "classic"}[:max(version-2, 1)], " ")
		}
		member := g.stabilize(nil)
		equal(t, "at another broker", list(g.other, &kmsg.ListGroupsRequest{}), "absent")
		equal(t, "stable", list(g.addr, &kmsg.ListGroupsRequest{StatesFilter: []string{"STABLE"}, TypesFilter: []string{"Classic"}}), want("Stable"))
		equal(t, "left out by state", list(g.addr, &kmsg.ListGroupsRequest{StatesFilter: []string{"Empty"}}) == "absent", version >= 4)
		equal(t, "left out by type", list(g.addr, &kmsg.ListGroupsRequest{TypesFilter: []string{"share"}}) == "absent", version >= 5)
		g.leave(member)
		equal(t, "empty", list(g.addr, &kmsg.ListGroupsRequest{}), want("Empty"))
	})
}

func TestDeleteGroups(t *testing.T) {
	eachVersion(t, kmsg.DeleteGroups, func(t *testing.T, version int16, g *rawGroup) {
		remove := func(addr string) int16 {
			groups := ask[*kmsg.DeleteGroupsResponse](t, addr, version, &kmsg.DeleteGroupsRequest{Groups: []string{overlongID, g.id}}).Groups
			expect(t, "a long id", groups[0].ErrorCode, kerr.InvalidGroupID)
			return groups[1].ErrorCode
		}
		expect(t, "no such group", remove(g.addr), kerr.GroupIDNotFound)
		g.commit("a", 1)
		member := g.stabilize(nil)
		expect(t, "with a member", remove(g.addr), kerr.NonEmptyGroup)
		g.leave(member)
		expect(t, "at another broker", remove(g.other), kerr.NotCoordinator)
		expect(t, "deleting", remove(g.addr), nil)
		equal(t, "state", g.state(), "Dead")
		equal(t, "offsets", g.offsets(), "[]")
		g.stabilize(nil) // from generation 1 again
	})
}

func TestTooMuchMemberMetadataGetsAnError(t *testing.T) {
	eachVersion(t, kmsg.JoinGroup, func(t *testing.T, version int16, g *rawGroup) {
		req := g.joinRequest("", new("static"))
		req.Reason, req.Protocols[0].Metadata = new("large"), make([]byte, 2*classic.MaxMetadataBytes)
		expect(t, "joining", ask[*kmsg.JoinGroupResponse](t, g.addr, version, req).ErrorCode, kerr.MessageTooLarge)
	})
}
