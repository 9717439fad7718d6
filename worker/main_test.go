package worker_test

import (
	"context"
	"errors"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/producer"
)

// The tests and examples share a cluster, and a producer.
var (
	brokers []string
	writer  *producer.Producer
)

func TestMain(m *testing.M) {
	if args := os.Getenv(mortalVariable); args != "" {
		beMortal(strings.Fields(args))
	}
	dir, err := os.MkdirTemp("", "worker-test-")
	if err == nil {
		err = errors.Join(runIn(dir, m), os.RemoveAll(dir))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func runIn(dir string, m *testing.M) error {
	cluster, err := broker.StartCluster(context.Background(), broker.ClusterConfig{Dir: dir})
	if err != nil {
		return err
	}
	brokers = cluster.Addrs()
	if writer, err = producer.New(context.Background(), producer.Config{Brokers: brokers}); err == nil {
		m.Run()
		err = writer.Close()
	}
	return errors.Join(err, cluster.Close())
}

// publish writes values to partition 0 of a topic. A value's first byte is its key.
func publish(topic string, values ...string) {
	for _, value := range values {
		m := producer.Message{Topic: topic, Partition: new(int32(0)), Key: []byte(value[:1]), Value: []byte(value)}
		if _, err := writer.Send(context.Background(), m); err != nil {
			log.Fatal(err)
		}
	}
}
