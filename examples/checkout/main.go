// Checkout writes an order to the topic "orders" for each of its arguments.
//
//	go run ./examples/checkout alice=1250 bob=400
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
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
		customer, cents, ok := strings.Cut(order, "=")
		if !ok {
			return fmt.Errorf("%q is not CUSTOMER=CENTS", order)
		}
		// The key keeps each customer's orders in one partition, and so in order.
		stored, err := p.Send(ctx, producer.Message{Key: []byte(customer), Value: []byte(cents)})
		if errors.Is(err, producer.ErrUnknown) {
			return fmt.Errorf("order %s may have been stored, so check before you send it again: %w", order, err)
		} else if err != nil {
			return fmt.Errorf("order %s was not stored: %w", order, err)
		}
		fmt.Printf("stored %s in partition %d at offset %d\n", order, stored.Partition, stored.Offset)
	}
	return nil
}
