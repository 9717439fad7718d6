package rules_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/worker"
)

func TestTheDocumentedRightsAreEnoughForAWorker(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	s.topic("mail")
	s.expect(s.admin, about("mail", kmsg.Produce, 9), nil)
	s.user("mailer", allow(access.Topic, "mail", read), allow(access.Group, "mailer", read, access.AlterConfigs), allow(access.Topic, "mailer.dead", write, access.Create))
	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
	defer cancel()
	s.must(worker.Run(ctx, worker.Config{
		Brokers: []string{shared}, Queue: "mailer", Topics: []string{"mail"}, Limit: 1,
		Credentials: &credentials.Credentials{User: "mailer", Password: func() string { return brokertest.Password }},
	}, func(context.Context, worker.Record) error { return worker.Permanent(errors.New("no such address")) }))
	s.awaitLetter("mailer.dead")
}

func TestTheDocumentedRightsAreEnoughForATransactionalLoop(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	s.topic("loop-in")
	s.topic("loop-out")
	s.expect(s.admin, about("loop-in", kmsg.Produce, 9), nil)
	s.user("looper", allow(access.Topic, "loop-in", read), allow(access.Topic, "loop-out", write), allow(access.Group, "loop", read), allow(access.TransactionalID, "loop", write))
	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
	defer cancel()
	loop, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(shared), brokertest.As("looper"), kgo.TransactionalID("loop"), kgo.ConsumerGroup("loop"), kgo.ConsumeTopics("loop-in"))
	s.must(err)
	defer loop.Close()
	fetches := loop.PollFetches(ctx)
	s.must(errors.Join(fetches.Err(), loop.Begin()))
	s.must(loop.ProduceSync(ctx, &kgo.Record{Topic: "loop-out", Value: fetches.Records()[0].Value}).FirstErr())
	if committed, err := loop.End(ctx, kgo.TryCommit); !committed || err != nil {
		t.Fatalf("committed: %v, %v", committed, err)
	}
}
