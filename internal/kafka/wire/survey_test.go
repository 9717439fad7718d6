package wire

import (
	"context"
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func TestLargeGroupRequests(t *testing.T) {
	m := NewMux()
	Handle(m, 0, 5, func(_ context.Context, _ Client, req *kmsg.SyncGroupRequest) kmsg.Response {
		return &kmsg.SyncGroupResponse{MemberAssignment: req.GroupAssignment[len(req.GroupAssignment)-1].MemberAssignment}
	})
	Handle(m, 0, 9, func(context.Context, Client, *kmsg.JoinGroupRequest) kmsg.Response {
		return new(kmsg.JoinGroupResponse)
	})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := Serve(listener, m, nil)
	defer func() { _ = server.Close() }()
	dial := func() *wiretest.Conn { return wiretest.Dial(t, listener.Addr().String()) }

	req := &kmsg.SyncGroupRequest{Group: "large", InstanceID: new("static"), ProtocolType: new("consumer"), Protocol: new("range")}
	assignment := pattern(8000, 1)
	for member := range 2000 {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: fmt.Sprint(member), MemberAssignment: assignment})
	}
	for _, req.Version = range []int16{0, 3, 5} {
		if got := wiretest.Ask[*kmsg.SyncGroupResponse](dial(), req); !slices.Equal(got.MemberAssignment, assignment) {
			t.Fatalf("version %d lost the last assignment", req.Version)
		}
	}

	// A million empty members or protocols fit the frame, but not the memory.
	req.GroupAssignment = make([]kmsg.SyncGroupRequestGroupAssignment, 1<<20)
	join := &kmsg.JoinGroupRequest{Version: 9, Protocols: make([]kmsg.JoinGroupRequestProtocol, 1<<20)}
	for _, req := range []kmsg.Request{req, join} {
		crowded := wiretest.Frame(req, 0)
		before := memory().TotalAlloc
		for _, frame := range [][]byte{crowded, rawFrame(maxGroupBytes+1, kmsg.Key(req.Key()), 5)} {
			c := dial()
			c.SendBytes(frame)
			c.AwaitClose()
		}
		if spent := memory().TotalAlloc - before; spent > 4*uint64(len(crowded)) {
			t.Fatalf("refusing %d bytes of %T allocated %d", len(crowded), req, spent)
		}
	}
}
