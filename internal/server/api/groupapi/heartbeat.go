package groupapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) heartbeat(ctx context.Context, _ wire.Client, req *kmsg.HeartbeatRequest) kmsg.Response {
	resp := kmsg.NewPtrHeartbeatResponse()
	resp.ErrorCode = kafkaerr.Code(b.Coordinator.Heartbeat(ctx, req.Group, identity(req.MemberID, req.InstanceID), req.Generation))
	return resp
}
