package groupapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) shareGroupDescribe(_ context.Context, c wire.Client, req *kmsg.ShareGroupDescribeRequest) kmsg.Response {
	resp := kmsg.NewPtrShareGroupDescribeResponse()
	for _, id := range wire.Distinct(req.GroupIDs) {
		found, err := b.describeManaged(c.Rights, managed.Share, id)
		g := kmsg.NewShareGroupDescribeResponseGroup()
		g.GroupID, g.ErrorCode, g.ErrorMessage = id, kafkaerr.Code(err), kafkaerr.Message(err)
		g.GroupState, g.GroupEpoch, g.AssignmentEpoch, g.Assignor = string(found.State), found.Epoch, found.Epoch, found.Assignor
		if req.IncludeAuthorizedOperations && err == nil {
			g.AuthorizedOperations = c.Rights.Operations(access.Group, id)
		}
		for _, m := range found.Members {
			member := kmsg.ShareGroupDescribeResponseGroupMember{
				MemberID: m.ID, RackID: orNull(m.RackID), MemberEpoch: m.Epoch,
				ClientID: m.ClientID, ClientHost: m.ClientHost, SubscribedTopicNames: m.Topics,
			}
			for _, t := range b.named(m.Assigned()) {
				member.Assignment.TopicPartitions = append(member.Assignment.TopicPartitions,
					kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition(t))
			}
			g.Members = append(g.Members, member)
		}
		resp.Groups = append(resp.Groups, g)
	}
	return resp
}
