package admin_test

import (
	"testing"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

func TestUsersAndTheirACLs(t *testing.T) {
	t.Parallel()
	ctx, addrs := t.Context(), brokertest.StartWith(t, broker.ClusterConfig{Size: 1, AdminPassword: brokertest.Password}).Addrs()
	as := func(user, password string) admin.Config {
		return admin.Config{Brokers: addrs, Credentials: &credentials.Credentials{User: user, Password: func() string { return password }}}
	}
	c := connect(t, as("admin", brokertest.Password))
	wantErr(t, errOf(admin.New(ctx, admin.Config{Brokers: addrs, Credentials: new(credentials.Credentials)})), admin.ErrDenied)
	wantErr(t, c.CreateUser(ctx, "alice", "short"), admin.ErrInvalid)
	wantErr(t, c.SetPassword(ctx, "alice", "first secret"), admin.ErrNotFound)
	wantErr(t, c.CreateUser(ctx, "alice", "first secret"), nil)
	wantErr(t, c.CreateUser(ctx, "alice", "other secret"), admin.ErrExists)
	wantErr(t, c.SetPassword(ctx, "alice", "second secret"), nil)
	wantErr(t, errOf(admin.New(ctx, as("alice", "first secret"))), admin.ErrDenied)

	allow := admin.ACL{User: "alice", Operation: admin.OpCreate, Resource: admin.OnTopic, Name: "shop.", Prefix: true}
	deny := admin.ACL{User: "alice", Operation: admin.OpAll, Resource: admin.OnCluster, Deny: true}
	for _, mistake := range []admin.ACL{
		{},
		{Operation: admin.OpRead, Resource: admin.OnTopic, Name: "t"},
		{User: "alice", Operation: "any", Resource: admin.OnTopic, Name: "t"},
		{User: "alice", Operation: admin.OpWrite, Resource: admin.OnGroup, Name: "g"},
		{User: "alice", Operation: admin.OpRead, Resource: admin.OnTopic, Name: "shop*"},
	} {
		wantErr(t, errOf(c.AddACLs(ctx, allow, mistake)), admin.ErrInvalid)
	}
	wantErr(t, errOf(c.RemoveACLs(ctx, allow)), admin.ErrNotFound)
	wantValue(c.AddACLs(ctx, allow, deny))(t, []admin.ACL{allow, deny})
	// To a broker, these would be filters that match all.
	wantErr(t, errOf(c.RemoveACLs(ctx, admin.ACL{User: "alice", Operation: "any", Resource: "any", Name: "shop.", Prefix: true})), admin.ErrInvalid)
	wantErr(t, errOf(c.DeleteUser(ctx, "")), admin.ErrInvalid)

	alice := connect(t, as("alice", "second secret"))
	wantValue(alice.CreateTopic(ctx, "shop.orders", admin.TopicSpec{}))(t, admin.TopicSummary{Name: "shop.orders"})
	for _, err := range []error{
		errOf(alice.CreateTopic(ctx, "ledger", admin.TopicSpec{})), alice.DeleteTopic(ctx, "shop.orders"),
		alice.DeleteRecords(ctx, "shop.orders", admin.AtEnd()), errOf(alice.PlanSeek(ctx, "g", admin.SeekSpec{})),
		alice.DeleteQueue(ctx, "q"), alice.AlterQueue(ctx, "q", admin.Changes{Reset: []string{"queue.order"}}),
		errOf(alice.Users(ctx)), errOf(alice.AddACLs(ctx, allow)), errOf(alice.Quotas(ctx)), errOf(alice.ClusterSettings(ctx)),
		errOf(alice.Decommission(ctx, 1)), alice.Reclaim(ctx), alice.AwaitPreferredLeaders(ctx),
	} {
		wantErr(t, err, admin.ErrDenied)
	}

	allow.Host = "*"
	wantValue(c.DeleteUser(ctx, "alice"))(t, []admin.ACL{allow})
	wantErr(t, errOf(c.DeleteUser(ctx, "alice")), admin.ErrNotFound)
	wantValue(c.Users(ctx))(t, []admin.User{})
	wantValue(c.RemoveACLs(ctx, deny))(t, []admin.ACL{deny})
	wantValue(c.ACLs(ctx, ""))(t, admin.ACLReport{ACLs: []admin.ACL{}})
}

func TestQuotasAreSetAndDeletedByKind(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), connect(t, admin.Config{Brokers: brokers})
	entity := admin.QuotaEntity{User: admin.DefaultEntity, ClientID: "batch"}
	wantErr(t, c.SetQuotas(ctx, entity, admin.Rates{admin.ProduceRate: 1e6, admin.RequestPercent: 12.5}), nil)
	wantErr(t, c.SetQuotas(ctx, entity, admin.Rates{admin.ProduceRate: 0}), admin.ErrInvalid)
	wantErr(t, c.SetQuotas(ctx, admin.QuotaEntity{}, admin.Rates{admin.ProduceRate: 1}), admin.ErrInvalid)
	wantErr(t, errOf(c.DeleteQuotas(ctx, entity, admin.ConsumeRate)), admin.ErrNotFound)
	wantValue(c.DeleteQuotas(ctx, entity, admin.ProduceRate))(t, admin.Rates{admin.ProduceRate: 1e6})
	wantValue(c.DeleteQuotas(ctx, entity))(t, admin.Rates{admin.RequestPercent: 12.5})
}
