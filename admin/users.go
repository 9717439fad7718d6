package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/access"
)

// User is a user that has a stored password.
type User struct {
	Name       Name     `json:"name"`
	Mechanisms []string `json:"mechanisms"` // such as "SCRAM-SHA-512"
}

// Users lists the users that have a stored password. Those that log in with a certificate
// or a token are not among them.
func (c *Client) Users(ctx context.Context) ([]User, error) {
	found, err := c.describeUsers(ctx)
	if err != nil {
		return nil, err
	}
	users := []User{}
	for _, u := range found {
		user := User{Name: Name(u.User)}
		for _, info := range u.CredentialInfos {
			user.Mechanisms = append(user.Mechanisms, access.Mechanism(info.Mechanism).String())
		}
		users = append(users, user)
	}
	return users, nil
}

// CreateUser stores a new user's password, or fails with [ErrExists]. The user has no rights
// until an ACL gives some. Kafka's protocol cannot check and store in one step, so two
// calls at once for one name may both succeed.
func (c *Client) CreateUser(ctx context.Context, user, password string) error {
	return c.storePassword(ctx, user, password, false)
}

// SetPassword changes the password of a user that exists, which closes the user's connections.
func (c *Client) SetPassword(ctx context.Context, user, password string) error {
	return c.storePassword(ctx, user, password, true)
}

func (c *Client) storePassword(ctx context.Context, user, password string, exists bool) error {
	if err := cmp.Or(access.CheckUser(user), access.CheckPassword(password)); err != nil {
		return inspect.Mark(ErrInvalid, err)
	}
	switch found, err := c.describeUsers(ctx, user); {
	case err != nil:
		return err
	case exists && len(found) == 0:
		return errNoUser(user)
	case !exists && len(found) > 0:
		return inspect.Mark(ErrExists, fmt.Errorf("%s exists already", aboutUser(user)))
	}
	return c.alterUser(ctx, user, access.PasswordRequest(user, password))
}

// DeleteUser deletes a user's password, which closes its connections, and returns the ACLs
// that allowed it access, which it removes. It fails with [ErrNotFound] if there were neither.
// Denials stay: the user's certificate remains valid, and would gain the rights that they deny.
func (c *Client) DeleteUser(ctx context.Context, user string) (removed []ACL, err error) {
	if err := access.CheckUser(user); err != nil {
		return nil, inspect.Mark(ErrInvalid, err)
	}
	found, err := c.describeUsers(ctx, user)
	if err != nil {
		return nil, err
	}
	for _, u := range found {
		req := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
		for _, info := range u.CredentialInfos {
			req.Deletions = append(req.Deletions, kmsg.AlterUserSCRAMCredentialsRequestDeletion{Name: user, Mechanism: info.Mechanism})
		}
		if err := c.alterUser(ctx, user, req); err != nil {
			return nil, err
		}
	}
	allowing := aclsOf(user)
	allowing.PermissionType = kmsg.ACLPermissionTypeAllow
	switch removed, err = c.deleteACLs(ctx, allowing); {
	case err != nil:
		return nil, fmt.Errorf("%s has no password now, but may still have ACLs: %w", aboutUser(user), err)
	case len(found)+len(removed) == 0:
		return nil, errNoUser(user)
	}
	return removed, nil
}

func aboutUser(user string) string { return "user " + inspect.Printable(user) }

func errNoUser(user string) error {
	return inspect.Mark(ErrNotFound, fmt.Errorf("%s does not exist", aboutUser(user)))
}

// describeUsers returns all users, or those of the names that exist.
func (c *Client) describeUsers(ctx context.Context, names ...string) (users []kmsg.DescribeUserSCRAMCredentialsResponseResult, err error) {
	const subject = "cannot look users up"
	req := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
	for _, name := range names {
		req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: name})
	}
	resp, err := req.RequestWith(ctx, c.kafka)
	if err != nil {
		return nil, inspect.Refusal(subject, err, "")
	}
	for _, u := range resp.Results {
		if u.ErrorCode == 0 {
			users = append(users, u)
		}
	}
	return users, inspect.ResponseError(subject, resp.ErrorCode, resp.ErrorMessage)
}

func (c *Client) alterUser(ctx context.Context, user string, req *kmsg.AlterUserSCRAMCredentialsRequest) error {
	resp, err := req.RequestWith(ctx, c.kafka)
	if err != nil {
		return inspect.Refusal(aboutUser(user), err, "")
	}
	for _, r := range resp.Results {
		err = errors.Join(err, inspect.ResponseError(aboutUser(user), r.ErrorCode, r.ErrorMessage))
	}
	return err
}
