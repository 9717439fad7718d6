package accessapi

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

var errAuthenticationOff = errors.New("authentication is off, so every client may do all that is not denied to * or to " + access.Anonymous)

func (b Backend) describeACLs(_ context.Context, _ wire.Client, req *kmsg.DescribeACLsRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeACLsResponse()
	f := filter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	}
	policy := b.Controller.Image().Policy()
	// Beside a success, the message is a warning that only Raftwood's command line shows.
	warning := policy.Flaws()
	if !b.Gate.Required() {
		warning = errors.Join(errAuthenticationOff, warning)
	}
	if warning != nil {
		resp.ErrorMessage = new(warning.Error())
	}
	if !b.Gate.Required() && len(policy.ACLs) == 0 { // an empty list would mean that nothing is allowed
		resp.ErrorCode = kerr.SecurityDisabled.Code
		return resp
	}
	if err := f.check(); err != nil {
		resp.ErrorCode, resp.ErrorMessage = kafkaerr.Code(err), kafkaerr.Message(err)
		return resp
	}
	var r *kmsg.DescribeACLsResponseResource
	for _, a := range policy.ACLs {
		if !f.matches(a) {
			continue
		}
		if r == nil || r.ResourceType != a.Kind || r.ResourceName != a.Name || r.ResourcePatternType != a.Pattern() {
			resp.Resources = append(resp.Resources, kmsg.DescribeACLsResponseResource{ResourceType: a.Kind, ResourceName: a.Name, ResourcePatternType: a.Pattern()})
			r = &resp.Resources[len(resp.Resources)-1]
		}
		r.ACLs = append(r.ACLs, kmsg.DescribeACLsResponseResourceACL{
			Principal: access.PrincipalPrefix + a.User, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission(),
		})
	}
	return resp
}
