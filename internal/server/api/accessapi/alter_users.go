package accessapi

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// alteration is all that a request asks for one user, or why none of it is done.
type alteration struct {
	passwords []access.Password
	err       error
}

func (a *alteration) add(p access.Password, err error) {
	if slices.ContainsFunc(a.passwords, func(other access.Password) bool { return other.Mechanism == p.Mechanism }) {
		err = kafkaerr.New(kerr.DuplicateResource, "the request alters one credential twice")
	}
	if a.err = cmp.Or(a.err, access.CheckUser(p.User), p.Mechanism.Check(), err); a.err == nil {
		a.passwords = append(a.passwords, p)
	}
}

func (b Backend) alterUsers(ctx context.Context, _ wire.Client, req *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	policy, outcome := b.newest(ctx)
	users := map[string]*alteration{}
	alter := func(p access.Password, err error) {
		users[p.User] = cmp.Or(users[p.User], new(alteration))
		users[p.User].add(p, err)
	}
	for _, d := range req.Deletions {
		var err error
		if _, exists := policy.Users[d.Name][access.Mechanism(d.Mechanism)]; !exists {
			err = cmp.Or(outcome, errNoUser)
		}
		alter(access.Password{User: d.Name, Mechanism: access.Mechanism(d.Mechanism)}, err)
	}
	for _, u := range req.Upsertions {
		c, err := access.NewCredential(access.Mechanism(u.Mechanism), int(u.Iterations), u.Salt, u.SaltedPassword)
		alter(access.Password{User: u.Name, Mechanism: access.Mechanism(u.Mechanism), Credential: &c}, err)
	}
	names := slices.Sorted(maps.Keys(users))
	if outcome == nil {
		var edit access.Edit
		for _, name := range names {
			if a := users[name]; a.err == nil {
				edit.Passwords = append(edit.Passwords, a.passwords...)
			}
		}
		outcome = b.submit(ctx, edit)
	}

	resp := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	for _, name := range names {
		err := cmp.Or(users[name].err, outcome)
		resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: name, ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err)})
	}
	return resp
}
