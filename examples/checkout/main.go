// Checkout writes an order to the topic "orders" for each of its arguments.
//
//	go run ./examples/checkout A17,alice,1250 A18,bob,400
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"
	"strings"

	"github.com/raftwood/raftwood/producer"
)

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092", "HOST:PORT of one or more brokers, separated by commas")
	flag.Parse()
	if err := run(context.Background(), strings.Split(*brokers, ","), flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, brokers, orders []string) (err error) {
	// The defaults are acks=all and idempotent retries. The first send creates the topic.
	p, err := producer.New(ctx, producer.Config{Brokers: brokers, Topic: "orders"})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()

	for _, order := range orders {
		fields := strings.Split(order, ",")
		if len(fields) != 3 || slices.Contains(fields, "") {
			return fmt.Errorf("%q is not ORDER,CUSTOMER,CENTS", order)
		}
		stored, err := p.Send(ctx, producer.Message{
			Key:     []byte(fields[1]), // keeps each customer's orders in one partition, and so in order
			Value:   []byte(fields[2]),
			Headers: []producer.Header{{Key: "order", Value: []byte(fields[0])}},
		})
		if errors.Is(err, producer.ErrUnknown) {
			return fmt.Errorf("order %s may have been stored, so check before you send it again: %w", order, err)
		} else if err != nil {
			return fmt.Errorf("order %s was not stored: %w", order, err)
		}
		fmt.Printf("stored %s in partition %d at offset %d\n", order, stored.Partition, stored.Offset)
	}
	return nil
}
