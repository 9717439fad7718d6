package groupapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) leaveGroup(ctx context.Context, _ wire.Client, req *kmsg.LeaveGroupRequest) kmsg.Response {
	var leaving []classic.Identity
	if req.Version < 3 {
		leaving = append(leaving, identity(req.MemberID, nil))
	}
	for _, m := range req.Members {
		leaving = append(leaving, identity(m.MemberID, m.InstanceID))
	}
	errs, err := b.Coordinator.Leave(ctx, req.Group, leaving)

	resp := kmsg.NewPtrLeaveGroupResponse()
	switch {
	case err != nil:
		resp.ErrorCode = kafkaerr.Code(err)
	case req.Version < 3:
		resp.ErrorCode = kafkaerr.Code(errs[0])
	default:
		for i, m := range req.Members {
			resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{
				MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: kafkaerr.Code(errs[i]),
			})
		}
	}
	return resp
}
