package accessapi

import (
	"cmp"
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) createACLs(ctx context.Context, _ wire.Client, req *kmsg.CreateACLsRequest) kmsg.Response {
	var edit access.Edit
	errs := make([]error, len(req.Creations))
	for i, c := range req.Creations {
		var a access.ACL
		if a, errs[i] = b.newACL(c); errs[i] == nil {
			edit.Add = append(edit.Add, a)
		}
	}
	outcome := b.submit(ctx, edit)

	resp := kmsg.NewPtrCreateACLsResponse()
	for _, err := range errs {
		err = cmp.Or(err, outcome)
		resp.Results = append(resp.Results, kmsg.CreateACLsResponseResult{ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err)})
	}
	return resp
}

func (b Backend) newACL(c kmsg.CreateACLsRequestCreation) (access.ACL, error) {
	user, isUser := strings.CutPrefix(c.Principal, access.PrincipalPrefix)
	a := access.ACL{
		Kind: c.ResourceType, Name: c.ResourceName, Prefixed: c.ResourcePatternType == kmsg.ACLResourcePatternTypePrefixed,
		User: user, Host: c.Host, Operation: c.Operation, Deny: c.PermissionType == kmsg.ACLPermissionTypeDeny,
	}
	switch {
	case !isUser:
		return a, invalid("principal %.100q does not start with %s", c.Principal, access.PrincipalPrefix)
	case a.Pattern() != c.ResourcePatternType:
		return a, invalid("an ACL's name is either literal or a prefix")
	case a.Permission() != c.PermissionType:
		return a, invalid("an ACL either allows or denies")
	}
	return a, b.Gate.CheckNew(a, b.Controller.Image().FeatureLevel())
}
