package consumer_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/producer"
)

// Commit first, then act: a crash in between loses the record.
func Example_atMostOnce() {
	publish("alerts", "disk full")

	ctx := context.Background()
	c, err := consumer.New(ctx, consumer.Config{Brokers: brokers, Topics: []string{"alerts"}, Group: "pager"})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	records, err := c.Poll(ctx)
	if err != nil {
		log.Panic(err)
	}
	if err := c.Commit(ctx); err != nil {
		log.Panic(err)
	}
	for _, record := range records {
		fmt.Println("paging:", string(record.Value))
	}
	// Output: paging: disk full
}

// Act first, then commit: a crash in between repeats the record.
func Example_atLeastOnce() {
	publish("receipts", "invoice 17")

	ctx := context.Background()
	c, err := consumer.New(ctx, consumer.Config{Brokers: brokers, Topics: []string{"receipts"}, Group: "archive"})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	records, err := c.Poll(ctx)
	if err != nil {
		log.Panic(err)
	}
	for _, record := range records {
		fmt.Println("storing:", string(record.Value))
	}
	if err := c.Commit(ctx); err != nil { // or just poll again
		log.Panic(err)
	}
	// Output: storing: invoice 17
}

// The output and the input's offsets commit together: a crash undoes both.
func Example_exactlyOnce() {
	publish("words", "hello")
	if _, err := admin.CreateTopic(context.Background(), 1, -1, nil, "shouts"); err != nil {
		log.Panic(err)
	}

	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() {
		cfg := producer.TransformConfig{Group: "shouters", Inputs: []string{"words"}}
		cfg.Brokers, cfg.TransactionalID = brokers, "shouter-1"
		stopped <- producer.Transform(ctx, cfg, func(r consumer.Record, tx *producer.Transaction) error {
			return tx.Send(producer.Message{Topic: "shouts", Value: bytes.ToUpper(r.Value)})
		})
	}()

	c, err := consumer.New(ctx, consumer.Config{Brokers: brokers, Topics: []string{"shouts"}, Group: "listeners"})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	records, err := c.Poll(ctx)
	if err != nil {
		log.Panic(err)
	}
	stop()
	fmt.Println(string(records[0].Value), <-stopped)
	// Output: HELLO <nil>
}
