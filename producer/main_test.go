package producer_test

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"os"
	"testing"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// brokers are the addresses of a cluster that the tests and examples share.
var brokers []string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "producer-test-")
	if err != nil {
		log.Fatal(err)
	}
	cluster, err := broker.StartCluster(context.Background(), broker.ClusterConfig{Dir: dir})
	if err == nil {
		brokers = cluster.Addrs()
		m.Run()
		err = cluster.Close()
	}
	if err := errors.Join(err, os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
}

func newTopic(t *testing.T, settings map[string]string) string {
	t.Helper()
	name := rand.Text()
	brokertest.CreateTopic(t, brokers, name, 3, settings)
	return name
}

func newProducer(t *testing.T, cfg producer.Config) *producer.Producer {
	t.Helper()
	if cfg.Brokers == nil {
		cfg.Brokers = brokers
	}
	p, err := producer.New(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := p.Close(); err != nil {
			t.Error(err)
		}
	})
	return p
}

func mustSend(t *testing.T, p *producer.Producer, m producer.Message) producer.Result {
	t.Helper()
	result, err := p.Send(t.Context(), m)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// read returns the first n records of a topic.
func read(t *testing.T, brokers []string, topic string, n int) []consumer.Record {
	t.Helper()
	c, err := consumer.New(t.Context(), consumer.Config{Brokers: brokers, Topics: []string{topic}, NoGroup: true})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = c.Close() }()
	var records []consumer.Record
	for r, err := range c.Records(t.Context()) {
		if err != nil {
			t.Fatal(err)
		}
		if records = append(records, r); len(records) == n {
			break
		}
	}
	return records
}

func wantVerdict(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) || errors.Is(err, producer.ErrNotWritten) == errors.Is(err, producer.ErrUnknown) {
		t.Fatalf("got %v, want only %q", err, want)
	}
}
