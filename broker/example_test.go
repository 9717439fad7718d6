package broker_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/producer"
)

// A record outlives the loss of a broker.
func ExampleStartCluster() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "raftwood")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	cluster, err := broker.StartCluster(ctx, broker.ClusterConfig{Dir: dir})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	p, err := producer.New(ctx, producer.Config{Brokers: cluster.Addrs(), Topic: "orders"})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	if _, err := p.Send(ctx, producer.Message{Value: []byte("two coffees")}); err != nil {
		log.Fatal(err)
	}

	if err := cluster.StopNode(3); err != nil {
		log.Fatal(err)
	}

	c, err := consumer.New(ctx, consumer.Config{Brokers: cluster.Addrs(), Topics: []string{"orders"}, NoGroup: true})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	records, err := c.Poll(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(records[0].Value))
	// Output: two coffees
}

// One broker of three. The other two run the same code with their own ID,
// Dir and Listen.
func ExampleStart() {
	node, err := broker.Start(context.Background(), broker.Config{
		ID:     1,
		Dir:    "data/1",
		Listen: "127.0.0.1:9092",
		Peers:  map[int32]string{1: "127.0.0.1:7001", 2: "127.0.0.1:7002", 3: "127.0.0.1:7003"},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
	fmt.Println("serving on", node.Addr())
	log.Print(<-node.Failed())
}
