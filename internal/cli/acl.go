package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

func aclCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "acl", Aliases: []string{"acls"}, Short: "Add, list and remove ACLs", Long: aclHelp()}
	r := newRemote(cmd)
	allow := aclAdd(r, false, &cobra.Command{
		Use: "allow USER OPERATIONS", Short: "Allow a user some operations",
		Example: "  raftwood acl allow shop write --topic orders\n  raftwood acl allow billing read --topic orders --group billing\n" +
			"  raftwood acl allow alice all --topic alice. --group alice. --prefix",
	})
	deny := aclAdd(r, true, &cobra.Command{
		Use: "deny USER OPERATIONS", Short: "Deny a user some operations, even if another ACL allows them",
		Example: "  raftwood acl deny '*' delete --topic ledger",
	})
	return commandGroup(cmd, allow, deny, aclList(r), aclRemove(r))
}

// aclsOf is the filter for all ACLs of a user, or with nil of everyone.
func aclsOf(user *string) kmsg.DeleteACLsRequestFilter {
	f := kmsg.DeleteACLsRequestFilter{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
	if user != nil {
		f.Principal = new(access.PrincipalPrefix + *user)
	}
	return f
}

func parsedACL(c kmsg.DeleteACLsResponseResultMatchingACL) access.ACL {
	return access.ACL{
		Kind: c.ResourceType, Name: c.ResourceName, Prefixed: c.ResourcePatternType == kmsg.ACLResourcePatternTypePrefixed,
		User: strings.TrimPrefix(c.Principal, access.PrincipalPrefix), Host: c.Host, Operation: c.Operation, Deny: c.PermissionType == kmsg.ACLPermissionTypeDeny,
	}
}

// describeACLs lists the ACLs of a user, or with nil of everyone. It prints the broker's
// warning, if there is one, about ACLs that have no effect.
func (a conn) describeACLs(ctx context.Context, cmd *cobra.Command, user *string) (acls []access.ACL, err error) {
	f := aclsOf(user)
	resp, err := (&kmsg.DescribeACLsRequest{
		ResourceType: f.ResourceType, ResourcePatternType: f.ResourcePatternType, Principal: f.Principal, Operation: f.Operation, PermissionType: f.PermissionType,
	}).RequestWith(ctx, a.raw)
	if err != nil {
		return nil, err
	}
	if resp.ErrorCode != 0 && resp.ErrorCode != kerr.SecurityDisabled.Code {
		return nil, responseError("cannot list ACLs", resp.ErrorCode, resp.ErrorMessage)
	}
	if resp.ErrorMessage != nil && *resp.ErrorMessage != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), "Warning:", oneLine(*resp.ErrorMessage))
	}
	for _, r := range resp.Resources {
		for _, e := range r.ACLs {
			acls = append(acls, parsedACL(kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType: r.ResourceType, ResourceName: r.ResourceName, ResourcePatternType: r.ResourcePatternType,
				Principal: e.Principal, Host: e.Host, Operation: e.Operation, PermissionType: e.PermissionType,
			}))
		}
	}
	return acls, nil
}

func (a conn) deleteACLs(ctx context.Context, filters ...kmsg.DeleteACLsRequestFilter) (removed []access.ACL, err error) {
	resp, err := (&kmsg.DeleteACLsRequest{Filters: filters}).RequestWith(ctx, a.raw)
	if err != nil {
		return nil, err
	}
	for _, r := range resp.Results {
		if err := responseError("cannot remove ACLs", r.ErrorCode, r.ErrorMessage); err != nil {
			return nil, err
		}
		for _, m := range r.MatchingACLs {
			removed = append(removed, parsedACL(m))
		}
	}
	return removed, nil
}

// aclText formats an ACL, as in "allow alice: read on topic orders".
func aclText(a access.ACL) string {
	resource := access.Word(a.Kind) + " " + printable(a.Name)
	if a.Kind == access.Cluster {
		resource = "the cluster"
	} else if a.Prefixed {
		resource = "every " + access.Word(a.Kind) + " that starts with " + printable(a.Name)
	}
	if a.Host != access.Any {
		resource += ", from " + printable(a.Host)
	}
	return fmt.Sprintf("%s %s: %s on %s", access.Word(a.Permission()), printable(a.User), access.Word(a.Operation), resource)
}

func aclAdd(r *remote, deny bool, cmd *cobra.Command) *cobra.Command {
	cmd.Long = cmd.Short + ".\n\n" + aclHelp()
	flags := newACLFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		acls, err := flags.acls(args[0], args[1], deny)
		if err != nil {
			return err
		}
		req := kmsg.NewPtrCreateACLsRequest()
		for _, acl := range acls {
			if err := checkName(acl); err != nil {
				return err
			}
			req.Creations = append(req.Creations, acl.Creation())
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			if _, err := a.describeACLs(ctx, cmd, &acls[0].User); err != nil && !errors.Is(err, kerr.ClusterAuthorizationFailed) {
				return err
			}
			resp, err := req.RequestWith(ctx, a.raw)
			if err != nil {
				return err
			}
			for i, result := range resp.Results[:min(len(resp.Results), len(acls))] {
				if err := responseError("cannot "+aclText(acls[i]), result.ErrorCode, result.ErrorMessage); err != nil {
					return err
				}
				fmt.Fprintln(cmd.OutOrStdout(), "Added", aclText(acls[i]))
			}
			return nil
		})
	}
	return cmd
}

func aclRemove(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove USER OPERATIONS", Aliases: []string{"rm", "delete"}, Short: "Undo an 'acl allow' that had the same arguments",
		Example: "  raftwood acl remove shop write --topic orders\n  raftwood acl remove '*' delete --topic ledger --deny",
	}
	flags := newACLFlags(cmd)
	deny := cmd.Flags().Bool("deny", false, "undo an 'acl deny' instead")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		acls, err := flags.acls(args[0], args[1], *deny)
		if err != nil {
			return err
		}
		var filters []kmsg.DeleteACLsRequestFilter
		for _, acl := range acls {
			c := acl.Creation()
			filters = append(filters, kmsg.DeleteACLsRequestFilter{
				ResourceType: c.ResourceType, ResourceName: &c.ResourceName, ResourcePatternType: c.ResourcePatternType,
				Principal: &c.Principal, Host: &c.Host, Operation: c.Operation, PermissionType: c.PermissionType,
			})
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			removed, err := a.deleteACLs(ctx, filters...)
			if err != nil {
				return err
			}
			for _, acl := range acls {
				if slices.Contains(removed, acl) {
					fmt.Fprintln(cmd.OutOrStdout(), "Removed", aclText(acl))
				} else {
					err = errors.Join(err, fmt.Errorf("there is no ACL to %s", aclText(acl)))
				}
			}
			return err
		})
	}
	return cmd
}

type aclSummary struct {
	User       name   `json:"user"`
	Permission string `json:"permission"`
	Operation  string `json:"operation"`
	Kind       string `json:"kind"`
	Name       name   `json:"name"`
	Pattern    string `json:"pattern"`
	Host       name   `json:"host"`
}

func aclList(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List ACLs, or only those that apply to a user or to some resources",
	}
	user := cmd.Flags().String("user", "", "list only the ACLs that apply to `USER`")
	only := newResourceFlags(cmd)
	show := listing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a conn, _ []string) error {
		all, err := a.describeACLs(ctx, cmd, nil)
		if err != nil {
			return err
		}
		acls, resources := []aclSummary{}, only.resources()
		for i, r := range resources {
			if r.Kind == access.Topic { // a staging topic has the ACLs of its target topic
				resources[i].Name, _ = delaymsg.Target(r.Name)
			}
		}
		for _, acl := range all {
			covers := func(r access.ACL) bool { return r.Kind == acl.Kind && acl.Covers(r.Name) }
			if (*user == "" || acl.Concerns(strings.TrimPrefix(*user, access.PrincipalPrefix))) && (len(resources) == 0 || slices.ContainsFunc(resources, covers)) {
				acls = append(acls, aclSummary{
					name(acl.User), access.Word(acl.Permission()), access.Word(acl.Operation),
					access.Word(acl.Kind), name(acl.Name), access.Word(acl.Pattern()), name(acl.Host),
				})
			}
		}
		return show(acls, func(t table) {
			t.row("USER", "PERMISSION", "OPERATION", "KIND", "NAME", "PATTERN", "HOST")
			for _, acl := range acls {
				t.row(acl.User, acl.Permission, acl.Operation, acl.Kind, acl.Name, acl.Pattern, acl.Host)
			}
		})
	})
	return cmd
}
