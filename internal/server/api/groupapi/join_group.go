package groupapi

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) joinGroup(ctx context.Context, client wire.Client, req *kmsg.JoinGroupRequest) kmsg.Response {
	join := classic.JoinRequest{
		Identity:          identity(req.MemberID, req.InstanceID),
		ClientID:          client.ID,
		ClientHost:        client.Host,
		SessionTimeout:    time.Duration(req.SessionTimeoutMillis) * time.Millisecond,
		RebalanceTimeout:  time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond, // -1 in version 0
		ProtocolType:      req.ProtocolType,
		RequireID:         req.Version >= 4,
		CanSkipAssignment: req.Version >= 9,
	}
	for _, p := range req.Protocols {
		join.Protocols = append(join.Protocols, classic.Protocol{Name: p.Name, Metadata: p.Metadata})
	}
	reply := b.Coordinator.Join(ctx, req.Group, join)

	resp := kmsg.NewPtrJoinGroupResponse()
	resp.MemberID = cmp.Or(reply.MemberID, req.MemberID)
	if reply.Err != nil {
		resp.ErrorCode, resp.Generation = kafkaerr.Code(reply.Err), -1
		return resp
	}
	resp.Generation, resp.LeaderID, resp.SkipAssignment = reply.Generation, reply.Leader, reply.SkipAssignment
	resp.ProtocolType, resp.Protocol = &reply.ProtocolType, &reply.Protocol
	for _, m := range reply.Members {
		resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{
			MemberID: m.MemberID, InstanceID: orNull(m.InstanceID), ProtocolMetadata: m.Metadata(reply.Protocol),
		})
	}
	return resp
}
