package groupapi

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) listGroups(_ context.Context, c wire.Client, req *kmsg.ListGroupsRequest) kmsg.Response {
	groups, err := b.Coordinator.ListForClient()
	resp := &kmsg.ListGroupsResponse{ErrorCode: kafkaerr.Code(err)}
	wantType, wantState := matcher(req.TypesFilter), matcher(req.StatesFilter)
	for _, g := range groups {
		if wantType(g.Type) && wantState(g.State) && c.Rights.Lists(g.Group) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{
				Group: g.Group, ProtocolType: g.ProtocolType, GroupState: g.State, GroupType: g.Type,
			})
		}
	}
	return resp
}

// matcher ignores letter case. An empty filter matches everything.
func matcher(filter []string) func(string) bool {
	wanted := map[string]bool{}
	for _, name := range filter {
		wanted[strings.ToLower(strings.TrimSpace(name))] = true
	}
	return func(name string) bool { return len(wanted) == 0 || wanted[strings.ToLower(name)] }
}
