package adminapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) reclaim(ctx context.Context, _ wire.Client, _ *clustermsg.ReclaimRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	op := controller.Operation{ClaimStore: &controller.ClaimStore{Step: controller.ClaimReclaim}}
	err := b.Controller.Submit(ctx, []controller.Operation{op}, controller.Options{})[0]
	return &clustermsg.Response{ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err)}
}
