package credentials_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/certstest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/worker"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheSDKOnASecuredCluster(t *testing.T) {
	set := certstest.New(t)
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	addrs := brokertest.StartWith(t, broker.ClusterConfig{
		AdminPassword: brokertest.Password, TLS: broker.TLS{Cert: set.BrokerCert, Key: set.BrokerKey, CA: set.CA},
		Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}).Addrs()
	login := func(user, password, mechanism string) *credentials.Credentials {
		return &credentials.Credentials{User: user, Password: func() string { return password }, Mechanism: mechanism, TLS: set.Trust(t)}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	admin, err := client.Connect(ctx, client.Config{Brokers: addrs, Credentials: login(access.Admin, brokertest.Password, "")})
	must(t, err)
	defer admin.Close()
	_, err = kadm.NewClient(admin).CreateTopics(ctx, 3, -1, nil, "open", "read-only", "hidden")
	must(t, err)
	brokertest.SetPassword(t, admin, "alice", brokertest.Password)
	brokertest.Grant(t, admin, "alice",
		brokertest.Allow(access.Topic, "open", access.Read, access.Write), brokertest.Allow(access.Topic, "read-only", access.Read),
		brokertest.Allow(access.Group, "hers*", access.Read), brokertest.Allow(access.TransactionalID, "hers", access.Write))
	alice := login("alice", brokertest.Password, "")

	t.Run("each way to log in", func(t *testing.T) {
		certificate, err := credentials.Load(set.User(t, "alice"))
		must(t, err)
		for _, c := range []*credentials.Credentials{alice, login("alice", brokertest.Password, "scram-sha-256"), login("alice", brokertest.Password, "PLAIN"), certificate} {
			p, err := producer.New(ctx, producer.Config{Brokers: addrs, Credentials: c, Topic: "open"})
			must(t, err)
			_, err = p.Send(ctx, producer.Message{Value: make([]byte, 100<<10)})
			must(t, errors.Join(err, p.Close()))
		}
	})

	t.Run("from the environment", func(t *testing.T) {
		t.Setenv("RAFTWOOD_CLIENT_USER", "alice")
		t.Setenv("RAFTWOOD_CLIENT_PASSWORD", brokertest.Password)
		t.Setenv("RAFTWOOD_CLIENT_TLS_CA", set.CA)
		tx, err := producer.NewTransactional(ctx, producer.TransactionConfig{Config: producer.Config{Brokers: addrs}, TransactionalID: "hers"})
		must(t, err)
		must(t, errors.Join(tx.Transact(ctx, func(tx *producer.Transaction) error { return tx.Send(producer.Message{Topic: "open"}) }), tx.Close()))
		c, err := consumer.New(ctx, consumer.Config{Brokers: addrs, Topics: []string{"open"}, Group: "hers"})
		must(t, err)
		_, err = c.Poll(ctx)
		must(t, errors.Join(err, c.Commit(ctx), c.Close()))

		_, err = producer.New(ctx, producer.Config{Brokers: addrs, Credentials: new(credentials.Credentials)})
		if err == nil || !strings.Contains(err.Error(), "it requires TLS") {
			t.Errorf("empty credentials gave %v", err)
		}
	})

	t.Run("refusals name their cause", func(t *testing.T) {
		foreign, clear := *alice, *login("alice", secret, "PLAIN")
		foreign.TLS, clear.TLS = certstest.New(t).Trust(t), nil
		// The address that is tried last is dead.
		seeds := []string{addrs[0], proctest.ReserveAddr(t)}
		for cause, c := range map[string]*credentials.Credentials{
			"the login failed":              login("alice", secret, "PLAIN"),
			"set no user and password":      {TLS: set.Trust(t)},
			"it requires TLS":               {User: "alice", Password: alice.Password},
			"authority that is not trusted": &foreign,
			"so it needs TLS":               &clear,
			"the mechanism must be":         login("alice", secret, secret),
			"both a user and a password":    {User: "alice"},
		} {
			_, sending := producer.New(ctx, producer.Config{Brokers: seeds, Credentials: c})
			_, reading := consumer.New(ctx, consumer.Config{Brokers: addrs[1:2], Credentials: c, Topics: []string{"open"}})
			working := worker.Run(ctx, worker.Config{Brokers: addrs[2:], Credentials: c, Queue: "hers", Topics: []string{"open"}}, nil)
			for _, err := range []error{sending, reading, working} {
				if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), secret) {
					t.Errorf("got %v, want %q", err, cause)
				}
			}
		}
	})

	t.Run("a denied write is not written", func(t *testing.T) {
		for _, acks := range []producer.Acks{producer.AckAll, producer.Ack1, producer.Ack0} {
			p, err := producer.New(ctx, producer.Config{Brokers: addrs, Credentials: alice, Acks: acks})
			must(t, err)
			for i := range 30 {
				p.SendAsync(ctx, producer.Message{Topic: "open"}, nil)
				m := producer.Message{Topic: []string{"read-only", "hidden", "missing"}[i%3], Key: []byte{byte(i)}, Delay: time.Duration(i%2) * time.Hour}
				p.SendAsync(ctx, m, func(_ producer.Result, err error) {
					if !errors.Is(err, producer.ErrNotWritten) || !errors.Is(err, kerr.TopicAuthorizationFailed) {
						t.Errorf("acks %d: got %v", acks, err)
					}
				})
			}
			must(t, p.Close())
		}
	})

	t.Run("a denied read is an error", func(t *testing.T) {
		read := func(topic, group string) error {
			c, err := consumer.New(ctx, consumer.Config{Brokers: addrs, Credentials: alice, Topics: []string{topic}, Group: group, NoGroup: group == ""})
			if err == nil {
				defer c.Close()
				_, err = c.Poll(ctx)
			}
			return err
		}
		work := func(topic, queue string) error {
			return worker.Run(ctx, worker.Config{Brokers: addrs, Credentials: alice, Topics: []string{topic}, Queue: queue}, nil)
		}
		brokertest.Grant(t, admin, "alice", brokertest.Allow(access.Topic, "write-only", access.Write), brokertest.Allow(access.Group, "hers*", access.All),
			brokertest.Allow(access.Topic, "hers*", access.All)) // for dead letters
		_, err := kadm.NewClient(admin).CreateTopic(ctx, 1, -1, nil, "write-only")
		must(t, err)
		for i, err := range []error{
			read("hidden", ""), read("write-only", ""), read("write-only", "hers-1"), read("open", "others"),
			work("hidden", "hers-2"), work("write-only", "hers-3"), work("open", "others"),
		} {
			if !client.Denied(err) {
				t.Errorf("case %d: got %v", i, err)
			}
		}
	})

	t.Run("a changed password is noticed", func(t *testing.T) {
		p, err := producer.New(ctx, producer.Config{Brokers: addrs, Credentials: alice, Topic: "open"})
		must(t, err)
		defer p.Close()
		_, err = p.Send(ctx, producer.Message{})
		must(t, err)
		c, err := consumer.New(ctx, consumer.Config{Brokers: addrs, Credentials: alice, Topics: []string{"read-only"}, NoGroup: true, Timeout: time.Hour})
		must(t, err)
		defer c.Close()
		brokertest.SetPassword(t, admin, "alice", secret)
		for err == nil {
			_, err = p.Send(ctx, producer.Message{})
		}
		_, reading := c.Poll(ctx)
		for _, err := range []error{err, reading} {
			if !errors.Is(err, kerr.SaslAuthenticationFailed) || strings.Contains(err.Error(), "no acknowledgement") {
				t.Errorf("got %v", err)
			}
		}
	})

	text, err := os.ReadFile(log.Name())
	must(t, err)
	if !strings.Contains(string(text), "alice") || strings.Contains(string(text), secret) || strings.Contains(string(text), brokertest.Password) {
		t.Errorf("the brokers' log should name the user, and no password:\n%s", text)
	}
}
