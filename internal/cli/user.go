package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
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
			set, done := a.CreateUser, "Created"
			if exists {
				set, done = a.SetPassword, "Changed the password of"
			}
			if err := set(ctx, user, password); errors.Is(err, admin.ErrExists) {
				return fmt.Errorf("%w; 'raftwood user passwd' changes its password", err)
			} else if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), done, "user", printable(user))
			return nil
		})
	}
	return cmd
}

func userList(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the users that have a stored password",
	}
	show := listing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a conn, _ []string) error {
		users, err := a.Users(ctx)
		if err != nil {
			return err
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
			acls, err := a.listACLs(ctx, cmd, user)
			if err != nil {
				return err
			}
			removed, err := a.DeleteUser(ctx, user)
			if errors.Is(err, admin.ErrNotFound) && len(acls) > 0 {
				return fmt.Errorf("user %s has only denials, which 'raftwood acl remove --deny' lifts", printable(user))
			} else if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Deleted user %s and its %s\n", printable(user), plural(len(removed), "ACL"))
			for _, acl := range acls {
				if acl.Deny {
					fmt.Fprintln(cmd.OutOrStdout(), "Kept", acl)
				}
			}
			return nil
		})
	}
	return cmd
}
