package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/access"
)

// ACLReport is a list of ACLs.
type ACLReport struct {
	ACLs []ACL `json:"acls"`
	// Warning, unless it is empty, says why ACLs do not protect this cluster.
	Warning string `json:"warning,omitempty"`
}

// aclsOf is the filter for the ACLs that name a user, or with "" for all.
func aclsOf(user string) kmsg.DeleteACLsRequestFilter {
	f := kmsg.DeleteACLsRequestFilter{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
	if user != "" {
		f.Principal = new(access.PrincipalPrefix + user)
	}
	return f
}

// ACLs lists those whose User is user, or all if that is empty.
func (c *Client) ACLs(ctx context.Context, user string) (ACLReport, error) {
	const subject = "cannot list ACLs"
	f := aclsOf(user)
	resp, err := (&kmsg.DescribeACLsRequest{
		ResourceType: f.ResourceType, ResourcePatternType: f.ResourcePatternType, Principal: f.Principal, Operation: f.Operation, PermissionType: f.PermissionType,
	}).RequestWith(ctx, c.kafka)
	if err != nil {
		return ACLReport{}, inspect.Refusal(subject, err, "")
	}
	if resp.ErrorCode != 0 && resp.ErrorCode != kerr.SecurityDisabled.Code {
		return ACLReport{}, inspect.ResponseError(subject, resp.ErrorCode, resp.ErrorMessage)
	}
	report := ACLReport{ACLs: []ACL{}}
	if resp.ErrorMessage != nil {
		report.Warning = *resp.ErrorMessage
	}
	for _, r := range resp.Resources {
		for _, e := range r.ACLs {
			report.ACLs = append(report.ACLs, parsedACL(kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType: r.ResourceType, ResourceName: r.ResourceName, ResourcePatternType: r.ResourcePatternType,
				Principal: e.Principal, Host: e.Host, Operation: e.Operation, PermissionType: e.PermissionType,
			}))
		}
	}
	return report, nil
}

// AddACLs returns those of acls that the cluster now has, and the first refusal of
// another. It sends none if one is malformed. Adding an ACL twice does no harm.
func (c *Client) AddACLs(ctx context.Context, acls ...ACL) (added []ACL, err error) {
	req := kmsg.NewPtrCreateACLsRequest()
	for _, acl := range acls {
		if err := checkNew(acl.stored()); err != nil {
			return nil, inspect.Mark(ErrInvalid, err)
		}
		req.Creations = append(req.Creations, acl.stored().Creation())
	}
	resp, err := req.RequestWith(ctx, c.kafka)
	if err != nil {
		return nil, inspect.Refusal("cannot add ACLs", err, "")
	}
	for i, result := range resp.Results[:min(len(resp.Results), len(acls))] {
		if result.ErrorCode == 0 {
			added = append(added, acls[i])
		}
		err = cmp.Or(err, inspect.ResponseError("cannot "+acls[i].String(), result.ErrorCode, result.ErrorMessage))
	}
	return added, err
}

// RemoveACLs removes exactly the given ACLs, and returns those that the cluster had.
// If it lacked some, the error names them and matches [ErrNotFound].
func (c *Client) RemoveACLs(ctx context.Context, acls ...ACL) (removed []ACL, err error) {
	var filters []kmsg.DeleteACLsRequestFilter
	for _, acl := range acls {
		if err := acl.stored().Check(); err != nil {
			return nil, inspect.Mark(ErrInvalid, err)
		}
		exact := acl.stored().Creation()
		filters = append(filters, kmsg.DeleteACLsRequestFilter{
			ResourceType: exact.ResourceType, ResourceName: &exact.ResourceName, ResourcePatternType: exact.ResourcePatternType,
			Principal: &exact.Principal, Host: &exact.Host, Operation: exact.Operation, PermissionType: exact.PermissionType,
		})
	}
	matched, err := c.deleteACLs(ctx, filters...)
	if err != nil {
		return nil, err
	}
	for _, acl := range acls {
		if slices.ContainsFunc(matched, func(m ACL) bool { return m.stored() == acl.stored() }) {
			removed = append(removed, acl)
		} else {
			err = errors.Join(err, inspect.Mark(ErrNotFound, fmt.Errorf("there is no ACL to %s", acl)))
		}
	}
	return removed, err
}

func (c *Client) deleteACLs(ctx context.Context, filters ...kmsg.DeleteACLsRequestFilter) (removed []ACL, err error) {
	const subject = "cannot remove ACLs"
	resp, err := (&kmsg.DeleteACLsRequest{Filters: filters}).RequestWith(ctx, c.kafka)
	if err != nil {
		return nil, inspect.Refusal(subject, err, "")
	}
	for _, r := range resp.Results {
		if err := inspect.ResponseError(subject, r.ErrorCode, r.ErrorMessage); err != nil {
			return nil, err
		}
		for _, m := range r.MatchingACLs {
			removed = append(removed, parsedACL(m))
		}
	}
	return removed, nil
}
