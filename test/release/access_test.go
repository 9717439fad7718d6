package release

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

type user struct {
	Password string
	ACLs     []string // sorted
	Sees     []string // the topics that those leave it
}

func (c *cluster) writeUsers(want *contents, round int) {
	name := fmt.Sprint("user-", round)
	u := user{Password: "password of " + name, Sees: []string{"codecs", jobsTopic}}
	brokertest.SetPassword(c.t, c.raw, name, "a password that was replaced")
	brokertest.SetPassword(c.t, c.raw, name, u.Password)

	denied := brokertest.Allow(access.Topic, lettersTopic, access.All)
	denied[0].Deny = true
	remote := brokertest.Allow(access.Topic, ledgerTopic, access.Read)
	remote[0].Host = "192.0.2.1"
	acls := slices.Concat(denied, remote,
		brokertest.Allow(access.Topic, "codecs", access.Write), brokertest.Allow(access.Topic, "job*", access.Read),
		brokertest.Allow(access.Group, access.Any, access.Read), brokertest.Allow(access.TransactionalID, "teller-*", access.Write),
		brokertest.Allow(access.Cluster, access.ClusterName, access.Describe))
	brokertest.Grant(c.t, c.raw, name, acls, brokertest.Allow(access.Topic, "trimmed", access.Read))
	for _, a := range acls {
		u.ACLs = append(u.ACLs, fmt.Sprint(a.Permission(), a.Operation, a.Kind, a.Pattern(), " ", a.Name, " from ", a.Host))
	}
	slices.Sort(u.ACLs)
	want.Users[name] = u

	revoked, err := c.admin.DeleteACLs(c.ctx, kadm.NewACLs().Topics("trimmed").ResourcePatternType(kadm.ACLPatternLiteral).Allow().AllowHosts().Operations())
	must(c.t, err)
	same(c.t, "the ACLs revoked", len(revoked[0].Deleted), 1)
	brokertest.SetPassword(c.t, c.raw, "deleted", u.Password)
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		deleted, err := c.admin.AlterUserSCRAMs(c.ctx, []kadm.DeleteSCRAM{{User: "deleted", Mechanism: mechanism}}, nil)
		must(c.t, cmp.Or(err, deleted.Error()))
	}
}

func (c *cluster) checkUsers(want *contents) {
	users, err := c.admin.DescribeUserSCRAMs(c.ctx)
	must(c.t, cmp.Or(err, users.Error()))
	same(c.t, "the users", slices.Sorted(maps.Keys(users)), slices.Sorted(maps.Keys(want.Users)))

	every := kadm.NewACLs().AnyResource().ResourcePatternType(kadm.ACLPatternAny).Allow().AllowHosts().Deny().DenyHosts().Operations()
	results, err := c.admin.DescribeACLs(c.ctx, every)
	must(c.t, err)
	acls := map[string][]string{}
	for _, result := range results {
		must(c.t, result.Err)
		for _, a := range result.Described {
			acls[a.Principal] = append(acls[a.Principal], fmt.Sprint(a.Permission, a.Operation, a.Type, a.Pattern, " ", a.Name, " from ", a.Host))
		}
	}
	same(c.t, "the number of users with ACLs", len(acls), len(want.Users))
	for name, u := range want.Users {
		same(c.t, "the ACLs of "+name, slices.Sorted(slices.Values(acls[access.PrincipalPrefix+name])), u.ACLs)
		login := scram.Auth{User: name, Pass: u.Password}
		for _, mechanism := range []kgo.Opt{kgo.SASL(login.AsSha256Mechanism()), kgo.SASL(login.AsSha512Mechanism())} {
			topics, err := kadm.NewClient(brokertest.Client(c.t, []string{c.nodes[0].Addr()}, mechanism)).ListTopics(c.ctx)
			must(c.t, err)
			same(c.t, "the topics that "+name+" sees", topics.Names(), u.Sees)
		}
	}
}
