// Reviewed cancels the reminder of each order that its arguments name, since the customer has
// written a review. It needs only the order's id, and no offset.
//
//	go run ./examples/reviewed A17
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

func run(ctx context.Context, brokers, orders []string) error {
	p, err := producer.New(ctx, producer.Config{Brokers: brokers})
	if err != nil {
		return err
	}
	defer p.Close()

	for _, order := range orders {
		switch err := p.CancelID(ctx, "emails", order); {
		case err == nil:
			fmt.Println("cancelled the reminder for", order)
		case errors.Is(err, producer.ErrNotPending): // it has been sent or cancelled, or never existed
			fmt.Println("no reminder is pending for", order)
		default:
			return err
		}
	}
	return nil
}
