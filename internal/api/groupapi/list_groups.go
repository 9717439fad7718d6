package groupapi

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/wire"
)

const classicType = "classic"

func (b Backend) listGroups(_ context.Context, _ wire.Client, req *kmsg.ListGroupsRequest) kmsg.Response {
	resp := kmsg.NewPtrListGroupsResponse()
	if !matcher(req.TypesFilter)(classicType) {
		return resp
	}
	wantState := matcher(req.StatesFilter)
	for _, g := range b.Coordinator.List() {
		if wantState(string(g.State)) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{
				Group: g.Group, ProtocolType: g.ProtocolType, GroupState: string(g.State), GroupType: classicType,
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
