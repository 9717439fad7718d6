package client_test

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/broker/clustertest"
	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/worker"
)

// logToFile returns a logger at debug level, and a function that reads what it has logged.
func logToFile(t *testing.T) (*slog.Logger, func() string) {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return slog.New(slog.NewTextHandler(file, &slog.HandlerOptions{Level: slog.LevelDebug})), func() string {
		text, err := os.ReadFile(file.Name())
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
}

func TestEveryClientTakesALoggerAndOptions(t *testing.T) {
	t.Parallel()
	const password = "correct-horse-battery"
	ctx := t.Context()
	brokers := clustertest.StartWith(t, broker.ClusterConfig{Size: 1, Auth: true, AdminPassword: password}).Addrs()
	login := &credentials.Credentials{User: "admin", Password: func() string { return password }}
	topics := []string{"orders"}

	// They run in order, so the readers find the producer's record.
	clients := []struct {
		name string
		use  func(*slog.Logger, []kgo.Opt) error
	}{
		{"producer", func(l *slog.Logger, opts []kgo.Opt) error {
			p, err := producer.New(ctx, producer.Config{Brokers: brokers, Credentials: login, Logger: l, KafkaOptions: opts})
			if err != nil {
				return err
			}
			defer p.Close()
			_, err = p.Send(ctx, producer.Message{Topic: topics[0]})
			return err
		}},
		{"consumer", func(l *slog.Logger, opts []kgo.Opt) error {
			c, err := consumer.New(ctx, consumer.Config{Brokers: brokers, Credentials: login, Logger: l, KafkaOptions: opts, Topics: topics, NoGroup: true})
			if err != nil {
				return err
			}
			defer c.Close()
			_, err = c.Poll(ctx)
			return err
		}},
		{"worker", func(l *slog.Logger, opts []kgo.Opt) error {
			cfg := worker.Config{Brokers: brokers, Credentials: login, Logger: l, KafkaOptions: opts, Topics: topics, Queue: "billing", Limit: 1}
			return worker.Run(ctx, cfg, func(context.Context, worker.Record) error { return nil })
		}},
		{"admin", func(l *slog.Logger, opts []kgo.Opt) error {
			a, err := admin.New(ctx, admin.Config{Brokers: brokers, Credentials: login, Logger: l, KafkaOptions: opts})
			if err == nil {
				a.Close()
			}
			return err
		}},
	}
	for _, c := range clients {
		logger, logged := logToFile(t)
		var dialed atomic.Bool
		dialer := kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
			dialed.Store(true)
			return new(net.Dialer).DialContext(ctx, network, addr)
		})
		if err := c.use(logger, []kgo.Opt{dialer}); err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		if !dialed.Load() {
			t.Errorf("the %s did not use the dialer", c.name)
		}
		if !strings.Contains(logged(), brokers[0]) || strings.Contains(logged(), password) {
			t.Errorf("the %s should log the broker's address, and not the password:\n%s", c.name, logged())
		}
	}
}

func TestAWorkersLoggerHearsOfAPanic(t *testing.T) {
	t.Parallel()
	brokers := clustertest.StartWith(t, broker.ClusterConfig{Size: 1}).Addrs()
	if err := brokertest.Client(t, brokers, kgo.AllowAutoTopicCreation()).ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	logger, logged := logToFile(t)
	cfg := worker.Config{Brokers: brokers, Logger: logger, Topics: []string{"orders"}, Queue: "billing", Limit: 1}
	err := worker.Run(t.Context(), cfg, func(context.Context, worker.Record) error { panic("no price") })
	if err != nil || !strings.Contains(logged(), "no price") {
		t.Fatalf("got %v, and the log\n%s", err, logged())
	}
}

func TestADialerCannotTurnTLSOff(t *testing.T) {
	t.Parallel()
	cfg := admin.Config{
		Brokers:      clustertest.StartWith(t, broker.ClusterConfig{Size: 1}).Addrs(),
		Credentials:  &credentials.Credentials{TLS: &tls.Config{}},
		KafkaOptions: []kgo.Opt{kgo.Dialer(new(net.Dialer).DialContext)},
	}
	a, err := admin.New(t.Context(), cfg)
	if err == nil {
		a.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "TLS") {
		t.Fatalf("got %v from a broker without TLS, want a refusal that names TLS", err)
	}
}

func TestOptionsYieldToTheSDKsOwn(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	brokers := clustertest.StartWith(t, broker.ClusterConfig{Size: 1}).Addrs()
	p, err := producer.New(ctx, producer.Config{Brokers: brokers, Topic: "orders", KafkaOptions: []kgo.Opt{kgo.RequiredAcks(kgo.NoAck())}})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	for want := range int64(2) {
		if r, err := p.Send(ctx, producer.Message{Key: []byte("k")}); err != nil || r.Offset != want {
			t.Fatalf("got offset %d and %v, want an acknowledgement of %d", r.Offset, err, want)
		}
	}

	skip := []kgo.Opt{kgo.ConsumeStartOffset(kgo.NewOffset().At(1))}
	c, err := consumer.New(ctx, consumer.Config{Brokers: brokers, Topics: []string{"orders"}, Group: "billing", KafkaOptions: skip})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if records, err := c.Poll(ctx); err != nil || records[0].Offset != 0 {
		t.Fatalf("got %v and %v, want the first record", records, err)
	}
}
