package groupapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) deleteGroups(ctx context.Context, c wire.Client, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	resp := kmsg.NewPtrDeleteGroupsResponse()
	var groups []string
	for _, id := range wire.Distinct(req.Groups) {
		if err := c.Rights.Check(access.Delete, access.Group, id); err != nil {
			resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err)})
		} else {
			groups = append(groups, id)
		}
	}
	for i, err := range b.Coordinator.Delete(ctx, groups) {
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: groups[i], ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err)})
	}
	return resp
}
