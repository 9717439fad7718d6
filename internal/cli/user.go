package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
)

func userCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "user", Aliases: []string{"users"}, Short: "Create, list and delete users, and change their passwords"}
	r := newRemote(cmd)
	create := userPassword(r, false, &cobra.Command{
		Use: "create USER", Aliases: []string{"add"}, Short: "Create a user, who has no rights until an ACL gives some",
		Example: "  raftwood user create alice\n  raftwood user create billing --password-file billing.secret",
	})
	passwd := userPassword(r, true, &cobra.Command{Use: "passwd USER", Short: "Change a user's password, which closes the user's connections"})
	return commandGroup(cmd, create, passwd, userList(r), userDelete(r))
}

func aboutUser(user string) string { return "user " + printable(user) }

// describeUsers returns all users, or those of the names that exist.
func (a conn) describeUsers(ctx context.Context, names ...string) (users []kmsg.DescribeUserSCRAMCredentialsResponseResult, err error) {
	req := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
	for _, name := range names {
		req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: name})
	}
	resp, err := req.RequestWith(ctx, a.raw)
	if err != nil {
		return nil, err
	}
	for _, u := range resp.Results {
		if u.ErrorCode == 0 {
			users = append(users, u)
		}
	}
	return users, responseError("cannot look users up", resp.ErrorCode, resp.ErrorMessage)
}

func (a conn) alterUser(ctx context.Context, req *kmsg.AlterUserSCRAMCredentialsRequest) error {
	resp, err := req.RequestWith(ctx, a.raw)
	if err != nil {
		return err
	}
	for _, r := range resp.Results {
		err = errors.Join(err, responseError(aboutUser(r.User), r.ErrorCode, r.ErrorMessage))
	}
	return err
}

// userPassword makes cmd set a user's password. exists says whether the user must exist already, or must not.
func userPassword(r *remote, exists bool, cmd *cobra.Command) *cobra.Command {
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 1 { // the extra argument may be a password, so the error does not quote it
			return usageError(cmd, errors.New("give only the user's name; a password is never an argument"))
		}
		return operands(cmd, args)
	}
	getPassword := newPassword(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		user := args[0]
		if err := access.CheckUser(user); err != nil {
			return err
		}
		password, err := getPassword()
		if err != nil {
			return err
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			switch found, err := a.describeUsers(ctx, user); {
			case err != nil:
				return err
			case exists && len(found) == 0:
				return fmt.Errorf("%s does not exist", aboutUser(user))
			case !exists && len(found) > 0:
				return fmt.Errorf("%s exists already; 'raftwood user passwd' changes its password", aboutUser(user))
			}
			if err := a.alterUser(ctx, access.PasswordRequest(user, password)); err != nil {
				return err
			}
			done := "Created"
			if exists {
				done = "Changed the password of"
			}
			fmt.Fprintln(cmd.OutOrStdout(), done, aboutUser(user))
			return nil
		})
	}
	return cmd
}

type userSummary struct {
	Name       name     `json:"name"`
	Mechanisms []string `json:"mechanisms"`
}

func userList(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the users that have a stored password",
	}
	show := listing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a conn, _ []string) error {
		found, err := a.describeUsers(ctx)
		if err != nil {
			return err
		}
		users := []userSummary{}
		for _, u := range found {
			summary := userSummary{Name: name(u.User)}
			for _, c := range u.CredentialInfos {
				summary.Mechanisms = append(summary.Mechanisms, access.Mechanism(c.Mechanism).String())
			}
			users = append(users, summary)
		}
		return show(users, func(t table) {
			t.row("USER", "MECHANISMS")
			for _, u := range users {
				t.row(u.Name, strings.Join(u.Mechanisms, ","))
			}
		})
	})
	return cmd
}

func userDelete(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete USER", Aliases: []string{"rm"}, Short: "Delete a user's password and the ACLs that allow it access, and close its connections",
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		user := args[0]
		if err := access.CheckUser(user); err != nil {
			return err
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			found, err := a.describeUsers(ctx, user)
			if err != nil {
				return err
			}
			acls, err := a.describeACLs(ctx, cmd, &user)
			if err != nil {
				return err
			}
			for _, u := range found {
				req := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
				for _, c := range u.CredentialInfos {
					req.Deletions = append(req.Deletions, kmsg.AlterUserSCRAMCredentialsRequestDeletion{Name: user, Mechanism: c.Mechanism})
				}
				if err := a.alterUser(ctx, req); err != nil {
					return err
				}
			}
			// Deny ACLs stay: the user's certificate remains valid, and would gain the rights that they deny.
			allowACLs := aclsOf(&user)
			allowACLs.PermissionType = kmsg.ACLPermissionTypeAllow
			removed, err := a.deleteACLs(ctx, allowACLs)
			switch {
			case err != nil:
				return fmt.Errorf("%s has no password now, but may still have ACLs: %w", aboutUser(user), err)
			case len(found)+len(acls) == 0:
				return fmt.Errorf("%s does not exist", aboutUser(user))
			case len(found)+len(removed) == 0:
				return fmt.Errorf("%s has only denials, which 'raftwood acl remove --deny' lifts", aboutUser(user))
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Deleted %s and its %s\n", aboutUser(user), plural(len(removed), "ACL"))
			for _, acl := range acls {
				if acl.Deny {
					fmt.Fprintln(cmd.OutOrStdout(), "Kept", aclText(acl))
				}
			}
			return nil
		})
	}
	return cmd
}
