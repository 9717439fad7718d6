package groupapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/group/classic"
	"github.com/raftwood/raftwood/internal/kafkaerr"
	"github.com/raftwood/raftwood/internal/wire"
)

// groupOperations is all that can be done to a group, and anyone may do it.
const groupOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe

func (b Backend) describeGroups(_ context.Context, _ wire.Client, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeGroupsResponse()
	for _, id := range distinct(req.Groups) {
		state, generation, err := b.Coordinator.Describe(id)
		if state == classic.Dead && req.Version >= 6 {
			err = kafkaerr.New(kerr.GroupIDNotFound, "there is no classic group of that name")
		}
		g := kmsg.NewDescribeGroupsResponseGroup()
		g.Group, g.ErrorCode, g.State, g.ProtocolType = id, kafkaerr.Code(err), string(state), generation.ProtocolType
		g.ErrorMessage = kafkaerr.Message(err)
		if req.IncludeAuthorizedOperations && err == nil {
			g.AuthorizedOperations = groupOperations
		}
		// During a rebalance the protocol and the assignments are not settled.
		stable := state == classic.Stable
		if stable {
			g.Protocol = generation.Protocol
		}
		for _, m := range generation.Members {
			member := kmsg.DescribeGroupsResponseGroupMember{
				MemberID: m.MemberID, InstanceID: orNull(m.InstanceID), ClientID: m.ClientID, ClientHost: m.ClientHost,
			}
			if stable {
				member.ProtocolMetadata, member.MemberAssignment = m.Metadata(g.Protocol), m.Assignment
			}
			g.Members = append(g.Members, member)
		}
		resp.Groups = append(resp.Groups, g)
	}
	return resp
}
