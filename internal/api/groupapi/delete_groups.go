package groupapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafkaerr"
	"github.com/raftwood/raftwood/internal/wire"
)

func (b Backend) deleteGroups(ctx context.Context, _ wire.Client, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	resp := kmsg.NewPtrDeleteGroupsResponse()
	groups := distinct(req.Groups)
	for i, err := range b.Coordinator.Delete(ctx, groups) {
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: groups[i], ErrorCode: kafkaerr.Code(err)})
	}
	return resp
}
