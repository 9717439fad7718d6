package groupapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) describeGroups(_ context.Context, c wire.Client, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeGroupsResponse()
	for _, id := range wire.Distinct(req.Groups) {
		g := kmsg.NewDescribeGroupsResponseGroup()
		if err := c.Rights.Check(access.Describe, access.Group, id); err != nil {
			g.Group, g.ErrorCode, g.ErrorMessage = id, kafkaerr.Code(err), kafkaerr.Message(err)
			resp.Groups = append(resp.Groups, g)
			continue
		}
		state, generation, err := b.Coordinator.Describe(id)
		if state == classic.Dead && req.Version >= 6 {
			err = kafkaerr.New(kerr.GroupIDNotFound, "there is no classic group of that name")
		}
		g.Group, g.ErrorCode, g.State, g.ProtocolType = id, kafkaerr.Code(err), string(state), generation.ProtocolType
		g.ErrorMessage = kafkaerr.Message(err)
		if req.IncludeAuthorizedOperations && err == nil {
			g.AuthorizedOperations = c.Rights.Operations(access.Group, id)
		}
		// During a rebalance the protocol and the assignments are not final.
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
