package accessapi

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// deleteACLs lists an ACL under the first filter that matches it, which bounds the response.
func (b Backend) deleteACLs(ctx context.Context, _ wire.Client, req *kmsg.DeleteACLsRequest) kmsg.Response {
	resp := kmsg.NewPtrDeleteACLsResponse()
	resp.Results = make([]kmsg.DeleteACLsResponseResult, len(req.Filters))
	policy, outcome := b.newest(ctx)
	if len(req.Filters) > maxFilters {
		outcome = invalid("the request has %d filters, over the limit of %d", len(req.Filters), maxFilters)
	}
	if outcome == nil {
		var edit access.Edit
		for _, a := range policy.ACLs {
			for i := range req.Filters {
				if f := filter(req.Filters[i]); f.matches(a) {
					edit.Remove = append(edit.Remove, a)
					resp.Results[i].MatchingACLs = append(resp.Results[i].MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
						ResourceType: a.Kind, ResourceName: a.Name, ResourcePatternType: a.Pattern(),
						Principal: access.PrincipalPrefix + a.User, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission(),
					})
					break
				}
			}
		}
		outcome = b.submit(ctx, edit)
	}
	for i, f := range req.Filters {
		if err := cmp.Or(filter(f).check(), outcome); err != nil {
			resp.Results[i] = kmsg.DeleteACLsResponseResult{ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err)}
		}
	}
	return resp
}
