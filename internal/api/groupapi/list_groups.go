package groupapi

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/access"
	"github.com/raftwood/raftwood/internal/wire"
)

func (b Backend) listGroups(_ context.Context, c wire.Client, req *kmsg.ListGroupsRequest) kmsg.Response {
	resp := kmsg.NewPtrListGroupsResponse()
	wantType, wantState := matcher(req.TypesFilter), matcher(req.StatesFilter)
	seesAll := c.Rights.Allows(access.Describe, access.Cluster, access.ClusterName)
	for _, g := range b.Coordinator.List() {
		if wantType(g.Type) && wantState(g.State) && (seesAll || c.Rights.Allows(access.Describe, access.Group, g.Group)) {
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
