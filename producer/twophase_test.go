package producer_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/certstest"
)

func twoPhaseConfig(topic string) producer.TransactionConfig {
	cfg := transactionConfig(topic)
	cfg.TwoPhase = true
	return cfg
}

// recovered returns a new two-phase producer that has completed with stored.
func recovered(t *testing.T, topic, stored string) *producer.Transactional {
	t.Helper()
	p := newTransactional(t, twoPhaseConfig(topic))
	wantErrors(t, p.Complete(t.Context(), stored), nil)
	return p
}

func prepare(t *testing.T, p *producer.Transactional, value string) string {
	t.Helper()
	token, err := p.Prepare(t.Context(), sending(value, nil))
	wantErrors(t, err, nil)
	return token
}

func TestOnlyItsOwnTokenCommitsATransaction(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]func(*testing.T, *producer.Transactional, string, string) *producer.Transactional{
		"in one process": func(t *testing.T, p *producer.Transactional, _, stored string) *producer.Transactional {
			wantErrors(t, p.Complete(t.Context(), stored), nil)
			return p
		},
		"after crashes": func(t *testing.T, p *producer.Transactional, topic, stored string) *producer.Transactional {
			wantErrors(t, p.Close(), nil)
			wantErrors(t, newTransactional(t, twoPhaseConfig(topic)).Close(), nil) // a crash during recovery
			recovered(t, topic, stored)                                            // and one just after it
			return recovered(t, topic, stored)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			topic := newTopic(t, nil)
			p := recovered(t, topic, "")
			prepare(t, p, "never-stored")
			p = next(t, p, topic, "")
			stored := prepare(t, p, "first")
			p = next(t, p, topic, " "+stored+"\r\n")
			prepare(t, p, "stale")
			p = next(t, p, topic, stored)

			stored, err := p.Prepare(t.Context(), func(*producer.Transaction) error { return nil })
			wantErrors(t, err, nil)
			p = next(t, p, topic, stored)
			prepare(t, p, "after-an-empty-one")
			p = next(t, p, topic, stored)

			_, err = p.Prepare(t.Context(), sending("failed", func(*producer.Transaction) error { return errChangedMind }))
			wantErrors(t, err, producer.ErrAborted, errChangedMind)
			wantErrors(t, p.Transact(t.Context(), sending("one-phase", nil)), nil)
			next(t, p, topic, prepare(t, p, "last"))
			wantValues(t, topic, "first one-phase last")
		})
	}
}

func TestAFencedProducerCannotTouchWhatItsSuccessorPrepared(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	preparing := recovered(t, topic, "")
	first := prepare(t, preparing, "first")
	recovering := newTransactional(t, twoPhaseConfig(topic))
	idle := recovered(t, topic, first) // its kgo has yet to ask for an epoch
	second := prepare(t, recovered(t, topic, first), "second")

	wantErrors(t, preparing.Complete(t.Context(), ""), producer.ErrUnknown, producer.ErrFenced)
	wantErrors(t, recovering.Complete(t.Context(), ""), producer.ErrUnknown, producer.ErrFenced)
	_, err := idle.Prepare(t.Context(), sending("zombie", nil))
	wantErrors(t, err, producer.ErrAborted, producer.ErrFenced)
	recovered(t, topic, second)
	wantValues(t, topic, "first second")
}

func TestAPreparedTransactionOutlastsItsTimeoutWithItsDelayedMessages(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	plain := newProducer(t, producer.Config{Topic: topic})
	mustSend(t, plain, delayed("early", time.Millisecond)) // which makes the staging topic
	cfg := twoPhaseConfig(topic)
	cfg.TransactionTimeout = 2 * time.Second
	p := newTransactional(t, cfg)
	wantErrors(t, p.Complete(t.Context(), ""), nil)
	token, err := p.Prepare(t.Context(), func(tx *producer.Transaction) error { return tx.Send(delayed("prepared", time.Millisecond)) })
	wantErrors(t, err, nil)
	mustSend(t, plain, delayed("plain", cfg.TransactionTimeout+100*time.Millisecond))
	wantValues(t, topic, "early plain")
	recovered(t, topic, token)
	wantValues(t, topic, "early plain prepared")
}

func TestTheNextProducerIsToldOfAnAbortThatTheManagerDidNotWant(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	token := prepare(t, recovered(t, topic, ""), "aborted")
	wantErrors(t, newTransactional(t, transactionConfig(topic)).Transact(t.Context(), sending("plain", nil)), nil)
	var p *producer.Transactional
	for range 2 {
		p = newTransactional(t, twoPhaseConfig(topic))
		wantErrors(t, p.Complete(t.Context(), token), producer.ErrOverruled)
	}
	recovered(t, topic, prepare(t, p, "next"))
	wantValues(t, topic, "plain next")
}

func TestMisuseOfTwoPhaseCommitChangesNothing(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	wantCause := func(err error, cause string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	plain := newTransactional(t, transactionConfig(topic))
	_, err := plain.Prepare(t.Context(), sending("plain", nil))
	wantCause(err, "TwoPhase")
	wantCause(plain.Complete(t.Context(), ""), "TwoPhase")
	wantCause(producer.Transform(t.Context(), producer.TransformConfig{TransactionConfig: twoPhaseConfig(topic), Group: topic, Inputs: []string{topic}},
		func(consumer.Record, *producer.Transaction) error { return nil }), "TwoPhase")

	p := newTransactional(t, twoPhaseConfig(topic))
	_, err = p.Prepare(t.Context(), sending("too-early", nil))
	wantCause(err, "must call Complete")
	wantErrors(t, p.Complete(t.Context(), ""), nil)
	token := prepare(t, p, "prepared")
	wantCause(p.Transact(t.Context(), sending("meanwhile", nil)), "must call Complete")
	for _, bad := range []string{"7", "7:", ":1", "-1:-1", "7:32768", token + ":1"} {
		wantCause(p.Complete(t.Context(), bad), "PRODUCER:EPOCH")
	}
	wantErrors(t, p.Complete(t.Context(), token), nil)
	wantFirst(t, topic, "prepared")
}

func TestTwoPhaseCommitTakesTLSFromKafkaOptions(t *testing.T) {
	t.Parallel()
	certs := certstest.New(t)
	cfg := twoPhaseConfig("t")
	cfg.Brokers = brokertest.StartWith(t, broker.ClusterConfig{Size: 1, TLS: broker.TLS{Cert: certs.BrokerCert, Key: certs.BrokerKey, CA: certs.CA}}).Addrs()
	cfg.KafkaOptions = []kgo.Opt{kgo.DialTLSConfig(certs.Trust(t))}
	p := newTransactional(t, cfg)
	wantErrors(t, p.Complete(t.Context(), ""), nil)
	wantErrors(t, p.Complete(t.Context(), prepare(t, p, "prepared")), nil)
}

func TestTwoPhaseCommitNeedsItsACLAndOutlastsARestart(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, AdminPassword: brokertest.Password})
	all := brokertest.Allow(access.Topic, "t", access.All)
	brokertest.AddUser(t, cluster.Addrs(), "writer", all, brokertest.Allow(access.TransactionalID, "t", access.Write))
	brokertest.AddUser(t, cluster.Addrs(), "manager", all, brokertest.Allow(access.TransactionalID, "t", access.Write, access.TwoPhaseCommit))
	cfg := twoPhaseConfig("t")
	cfg.Brokers, cfg.Credentials = cluster.Addrs(), &credentials.Credentials{User: "writer", Password: func() string { return brokertest.Password }}
	if _, err := producer.NewTransactional(t.Context(), cfg); !errors.Is(err, kerr.TransactionalIDAuthorizationFailed) || !strings.Contains(err.Error(), "no two-phase-commit right") {
		t.Fatalf("without the right, got %v", err)
	}
	cfg.Credentials = &credentials.Credentials{User: "manager", Password: func() string { return brokertest.Password }}
	p := newTransactional(t, cfg)
	wantErrors(t, p.Complete(t.Context(), ""), nil)
	token := prepare(t, p, "prepared")
	wantErrors(t, errors.Join(p.Close(), cluster.StopNode(1), cluster.StartNode(t.Context(), 1)), nil)
	wantErrors(t, newTransactional(t, cfg).Complete(t.Context(), token), nil)

	c, err := consumer.New(t.Context(), consumer.Config{Brokers: cfg.Brokers, Credentials: cfg.Credentials, Topics: []string{"t"}, NoGroup: true})
	wantErrors(t, err, nil)
	records, err := c.Poll(t.Context())
	if wantErrors(t, errors.Join(err, c.Close()), nil); string(records[0].Value) != "prepared" {
		t.Fatalf("got %+v", records)
	}
}
