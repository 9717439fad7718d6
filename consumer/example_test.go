package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/producer"
)

// publish writes values to a new topic with one partition.
func publish(topic string, values ...string) {
	if _, err := admin.CreateTopic(context.Background(), 1, -1, nil, topic); err != nil {
		log.Fatal(err)
	}
	for _, value := range values {
		m := producer.Message{Topic: topic, Partition: new(int32(0)), Value: []byte(value)}
		if _, err := writer.Send(context.Background(), m); err != nil {
			log.Fatal(err)
		}
	}
}

func Example() {
	publish("orders", "placed", "paid", "shipped")

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	c, err := consumer.New(ctx, consumer.Config{Brokers: brokers, Topics: []string{"orders"}, Group: "billing"})
	if err != nil {
		log.Panic(err)
	}
	for record, err := range c.Records(ctx) {
		if errors.Is(err, context.Canceled) {
			break
		} else if err != nil {
			log.Print(err) // the consumer goes on
			continue
		}
		fmt.Println(record.Offset, string(record.Value))
		if string(record.Value) == "shipped" {
			stop()
		}
	}
	if err := c.Close(); err != nil { // commits all three
		log.Panic(err)
	}
	// Output:
	// 0 placed
	// 1 paid
	// 2 shipped
}

func ExampleConsumer_Commit() {
	publish("invoices", "first", "second")

	ctx := context.Background()
	cfg := consumer.Config{Brokers: brokers, Topics: []string{"invoices"}, ManualCommit: true, MaxPollRecords: 1}
	for run := range 2 { // the second run goes on from the first one's commit
		c, err := consumer.New(ctx, cfg)
		if err != nil {
			log.Fatal(err)
		}
		records, err := c.Poll(ctx)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("run", run, "read", string(records[0].Value))
		if err := errors.Join(c.Commit(ctx), c.Close()); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// run 0 read first
	// run 1 read second
}

func ExampleConsumer_Seek() {
	publish("letters", "a", "b", "c")

	ctx := context.Background()
	c, err := consumer.New(ctx, consumer.Config{
		Brokers:        brokers,
		Partitions:     []consumer.TopicPartition{{Topic: "letters", Partition: 0}},
		MaxPollRecords: 1,
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, position := range []consumer.Position{consumer.AtOffset(2), consumer.Oldest()} {
		if err := c.Seek(ctx, position); err != nil {
			log.Fatal(err)
		}
		records, err := c.Poll(ctx)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(string(records[0].Value))
	}
	if err := c.Close(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// c
	// a
}
