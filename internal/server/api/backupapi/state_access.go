package backupapi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

// accessImport adds to a cluster's users, quotas and ACLs, and replaces or removes none. So the
// operator's own login and rights outlast it. The rule of the request has checked for Alter on the
// cluster, which is what creating users and ACLs takes anyway.
type accessImport struct {
	rights *access.Rights
	policy *access.Policy
	edit   access.Edit
	notes  []string
}

func (s *stateServer) importAccess(ctx context.Context, rights *access.Rights, in statemsg.Access) (notes []string, err error) {
	a := &accessImport{rights: rights, policy: s.Controller.Image().Policy()}
	if err := cmp.Or(a.addUsers(in.Users), a.addQuotas(in.Quotas), a.addACLs(in.ACLs)); err != nil {
		return nil, err
	}
	if len(a.edit.Passwords)+len(a.edit.Quotas)+len(a.edit.Add) > 0 {
		err = s.Controller.Submit(ctx, []controller.Operation{{Access: &a.edit}}, controller.Options{})[0]
	}
	return a.notes, err
}

func (a *accessImport) notef(format string, args ...any) {
	a.notes = append(a.notes, fmt.Sprintf(format, args...))
}

func (a *accessImport) addUsers(users []statemsg.User) error {
	for _, u := range users {
		if own, exists := a.policy.Users[u.Name]; exists {
			if !reflect.DeepEqual(own, u.Credentials) {
				a.notef("user %q exists and keeps its password, and gets the ACLs that the backup has for that name", u.Name)
			}
			continue
		}
		for _, m := range slices.Sorted(maps.Keys(u.Credentials)) {
			c := u.Credentials[m]
			if err := cmp.Or(access.CheckUser(u.Name), c.Check(m)); err != nil {
				return fmt.Errorf("user %.100q: %w", u.Name, err)
			}
			a.edit.Passwords = append(a.edit.Passwords, access.Password{User: u.Name, Mechanism: m, Credential: &c})
		}
	}
	return nil
}

func (a *accessImport) addQuotas(quotas []quota.Quota) error {
	if len(quotas) == 0 {
		return nil
	}
	own := map[quota.Key]float64{}
	for _, q := range a.policy.Quotas.All() {
		own[q.Key] = q.Rate
	}
	for _, q := range quotas {
		if rate, set := own[q.Key]; set {
			if rate != q.Rate {
				a.notef("the cluster keeps its %s of %v for %s, where the backup has %v", q.Kind, rate, q.Entity, q.Rate)
			}
			continue
		}
		_, err := quota.EntityOf(q.Parts())
		if err = cmp.Or(err, q.Kind.Check(), q.Kind.CheckRate(q.Rate), a.rights.CheckCluster(access.AlterConfigs)); err != nil {
			return err
		}
		a.edit.Quotas = append(a.edit.Quotas, q)
	}
	return nil
}

func (a *accessImport) addACLs(acls []access.ACL) error {
	if len(acls) > 0 && !a.rights.Enforced() {
		a.notef("authentication is off in this cluster, so of the restored ACLs only denials bind, and everyone can read the restored topics")
	}
	for _, acl := range acls {
		name := fmt.Sprintf("the ACL to %s %.100q %s on %s %.100q", access.Word(acl.Permission()), acl.User, access.Word(acl.Operation), access.Word(acl.Kind), acl.Name)
		switch err := acl.Check(); {
		case err != nil:
			return fmt.Errorf("%s: %w", name, err)
		case a.rights.LockedOutBy(acl):
			a.notef("%s is left out, since it would lock out whoever runs this restore: add it as %s", name, access.Admin)
		default:
			a.edit.Add = append(a.edit.Add, acl)
		}
	}
	return nil
}
