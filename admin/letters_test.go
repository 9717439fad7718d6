package admin_test

import (
	"context"
	"errors"
	"reflect"
	"testing"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

func TestDeadLettersAndTheRightsToRedrive(t *testing.T) {
	t.Parallel()
	ctx, addrs := t.Context(), brokertest.StartWith(t, broker.ClusterConfig{Size: 1, AdminPassword: brokertest.Password}).Addrs()
	login := func(user string) *credentials.Credentials {
		return &credentials.Credentials{User: user, Password: func() string { return brokertest.Password }}
	}
	c := connect(t, admin.Config{Brokers: addrs, Credentials: login("admin")})
	wantErr(t, errOf(c.CreateTopic(ctx, "bills", admin.TopicSpec{Partitions: 1})), nil)
	p, err := producer.New(ctx, producer.Config{Brokers: addrs, Credentials: login("admin"), Topic: "bills"})
	wantErr(t, err, nil)
	wantErr(t, errors.Join(errOf(p.Send(ctx, producer.Message{Key: []byte("17"), Value: []byte("9.99")})), p.Close()), nil)
	work := func(result error) {
		cfg := worker.Config{Brokers: addrs, Credentials: login("admin"), Queue: "billing", Topics: []string{"bills"}, Limit: 1}
		wantErr(t, worker.Run(ctx, cfg, func(context.Context, worker.Record) error { return result }), nil)
	}
	work(worker.Permanent(errors.New("card\ndeclined")))

	var page admin.LettersPage
	wait.For(t, "the letter", func() bool {
		page, err = c.DeadLetters(ctx, "billing", admin.LettersQuery{})
		return err == nil && len(page.Letters) > 0
	})
	want := admin.DeadLetter{
		ID: "0:0", State: admin.LetterOutstanding, Died: page.Letters[0].Died, Topic: "bills",
		Attempts: 1, Cause: "rejected", Error: "card declined", Key: []byte("17"), ValueBytes: 4,
	}
	if !reflect.DeepEqual(page, admin.LettersPage{Letters: []admin.DeadLetter{want}}) {
		t.Fatalf("got %+v, not %+v", page, want)
	}
	for _, err := range []error{
		errOf(c.DeadLetters(ctx, "billing", admin.LettersQuery{After: "next"})), errOf(c.DeadLetters(ctx, "billing", admin.LettersQuery{Count: admin.MaxLetters + 1})),
		errOf(c.Redrive(ctx, "billing", admin.RedriveOptions{Letter: "-1:0"})), errOf(c.Redrive(ctx, "billing", admin.RedriveOptions{Count: -1})),
	} {
		wantErr(t, err, admin.ErrInvalid)
	}
	for _, opts := range []admin.RedriveOptions{{Letter: "0:1"}, {Letter: "99:0"}, {From: "nowhere"}} {
		wantErr(t, errOf(c.Redrive(ctx, "billing", opts)), admin.ErrNotFound)
	}

	// Each right is needed, and describe does not stand in for it.
	needed := []admin.ACL{
		{User: "ops", Operation: admin.OpDescribeConfigs, Resource: admin.OnGroup, Name: "billing"},
		{User: "ops", Operation: admin.OpRead, Resource: admin.OnGroup, Name: "redrive.billing"},
		{User: "ops", Operation: admin.OpRead, Resource: admin.OnTopic, Name: "billing.dead"},
		{User: "ops", Operation: admin.OpWrite, Resource: admin.OnTopic, Name: "bills"},
	}
	wantErr(t, c.CreateUser(ctx, "ops", brokertest.Password), nil)
	wantErr(t, errOf(c.AddACLs(ctx, needed...)), nil)
	// A client would remember a refused topic for a moment.
	ops := func() *admin.Client { return connect(t, admin.Config{Brokers: addrs, Credentials: login("ops")}) }
	for i, right := range needed {
		wantErr(t, errOf(c.RemoveACLs(ctx, right)), nil)
		wantErr(t, errOf(ops().Redrive(ctx, "billing", admin.RedriveOptions{})), admin.ErrDenied)
		if i > 0 {
			describe := right
			describe.Operation = admin.OpDescribe
			wantErr(t, errOf(c.AddACLs(ctx, describe)), nil)
			wantErr(t, errOf(ops().Redrive(ctx, "billing", admin.RedriveOptions{})), admin.ErrDenied)
			if right.Name != "billing.dead" {
				wantValue(ops().DeadLetters(ctx, "billing", admin.LettersQuery{}))(t, page)
			}
		}
		wantErr(t, errOf(c.AddACLs(ctx, right)), nil)
	}
	wantValue(ops().Redrive(ctx, "billing", admin.RedriveOptions{}))(t, admin.RedriveReport{Sent: 1})
	work(nil)
	page.Letters[0].State = admin.LetterRedriven
	wantValue(c.DeadLetters(ctx, "billing", admin.LettersQuery{}))(t, page)
}
