package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/kafka/access"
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

// listACLs prints the broker's warning, if there is one, about ACLs that have no effect.
func (a conn) listACLs(ctx context.Context, cmd *cobra.Command, user string) ([]admin.ACL, error) {
	report, err := a.ACLs(ctx, user)
	if report.Warning != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), "Warning:", oneLine(report.Warning))
	}
	return report.ACLs, err
}

func aclAdd(r *remote, deny bool, cmd *cobra.Command) *cobra.Command {
	cmd.Long = cmd.Short + ".\n\n" + aclHelp()
	flags := newACLFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		acls, err := flags.acls(args[0], args[1], deny)
		if err != nil {
			return err
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			if _, err := a.listACLs(ctx, cmd, acls[0].User); err != nil && !errors.Is(err, admin.ErrDenied) {
				return err
			}
			added, err := a.AddACLs(ctx, acls...)
			for _, acl := range added {
				fmt.Fprintln(cmd.OutOrStdout(), "Added", acl)
			}
			return err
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
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			removed, err := a.RemoveACLs(ctx, acls...)
			for _, acl := range removed {
				fmt.Fprintln(cmd.OutOrStdout(), "Removed", acl)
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
		all, err := a.listACLs(ctx, cmd, "")
		if err != nil {
			return err
		}
		acls, resources := []aclSummary{}, only.resources()
		for _, acl := range all {
			covers := func(r access.ACL) bool { return acl.Covers(admin.Resource(access.Word(r.Kind)), r.Name) }
			if (*user == "" || acl.Concerns(strings.TrimPrefix(*user, access.PrincipalPrefix))) && (len(resources) == 0 || slices.ContainsFunc(resources, covers)) {
				words := access.ACL{Deny: acl.Deny, Prefixed: acl.Prefix}
				acls = append(acls, aclSummary{
					name(acl.User), access.Word(words.Permission()), string(acl.Operation),
					string(acl.Resource), name(acl.Name), access.Word(words.Pattern()), name(acl.Host),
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
