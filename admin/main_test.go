package admin_test

import (
	"context"
	"errors"
	"log"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/producer"
)

// brokers are the addresses of a cluster that the tests and examples share.
var brokers []string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "admin-test-")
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

func connect(t *testing.T, cfg admin.Config) *admin.Client {
	t.Helper()
	c, err := admin.New(t.Context(), cfg)
	wantErr(t, err, nil)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// fill creates a topic with that many records in each partition.
func fill(topic string, partitions int32, records int) {
	ctx := context.Background()
	c, err := admin.New(ctx, admin.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	if _, err := c.CreateTopic(ctx, topic, admin.TopicSpec{Partitions: partitions}); err != nil {
		log.Fatal(err)
	}
	p, err := producer.New(ctx, producer.Config{Brokers: brokers, Topic: topic})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	for i := range int32(records) * partitions {
		if _, err := p.Send(ctx, producer.Message{Partition: new(i % partitions)}); err != nil {
			log.Fatal(err)
		}
	}
}

// leaveOpen writes to a new topic in a transaction that it does not end, and returns a function that closes the producer.
func leaveOpen(id, topic string) func() {
	fill(topic, 1, 0)
	cl, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.TransactionalID(id), kgo.MetadataMinAge(10*time.Millisecond))
	if err == nil {
		err = cl.BeginTransaction()
	}
	if err == nil {
		err = cl.ProduceSync(context.Background(), &kgo.Record{Topic: topic}).FirstErr()
	}
	if err != nil {
		log.Fatal(err)
	}
	return cl.Close
}

// awaitLetters returns a queue's dead letters once it has one. A letter is written after its job has failed.
func awaitLetters(c *admin.Client, queue string) []admin.DeadLetter {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for {
		page, err := c.DeadLetters(ctx, queue, admin.LettersQuery{})
		if err == nil && len(page.Letters) > 0 {
			return page.Letters
		} else if ctx.Err() != nil {
			log.Fatalf("queue %q has no dead letter: %v", queue, err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

var kinds = []error{admin.ErrNotFound, admin.ErrExists, admin.ErrInUse, admin.ErrDenied, admin.ErrInvalid, admin.ErrUnsupported, admin.ErrUnavailable}

// wantErr ends the test unless err matches want, and no other kind of failure.
func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, not %v", err, want)
	}
	for _, kind := range kinds {
		if kind != want && want != admin.ErrIncomplete && errors.Is(err, kind) {
			t.Fatalf("the error %q also matches %q", err, kind)
		}
	}
}

func errOf[T any](_ T, err error) error { return err }

// wantValue takes a call's two results, and returns the check of its value.
func wantValue[T any](got T, err error) func(t *testing.T, want T) {
	return func(t *testing.T, want T) {
		t.Helper()
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v and %v, not %+v", got, err, want)
		}
	}
}
