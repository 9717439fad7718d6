package worker_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/worker"
)

func Example() {
	publish("emails", "welcome", "receipt")

	ctx, stop := context.WithCancel(context.Background()) // in a program, signal.NotifyContext
	defer stop()
	cfg := worker.Config{Brokers: brokers, Queue: "mailer", Topics: []string{"emails"}}
	err := worker.Run(ctx, cfg, func(_ context.Context, r worker.Record) error {
		fmt.Println("sending", string(r.Value))
		if string(r.Value) == "receipt" {
			stop()
		}
		return nil
	})
	if err != nil {
		log.Panic(err)
	}
	// Output:
	// sending welcome
	// sending receipt
}

func ExamplePermanent() {
	publish("payments", "card")

	ctx := context.Background()
	cfg := worker.Config{Brokers: brokers, Queue: "charger", Topics: []string{"payments"}, Backoff: 10 * time.Millisecond, Limit: 2}
	err := worker.Run(ctx, cfg, func(_ context.Context, r worker.Record) error {
		if r.Attempt == 1 {
			return errors.New("the bank did not answer")
		}
		return worker.Permanent(errors.New("the card has expired"))
	})
	if err != nil {
		log.Panic(err)
	}

	dead, err := consumer.New(ctx, consumer.Config{Brokers: brokers, Topics: []string{"charger.dead"}, NoGroup: true})
	if err != nil {
		log.Panic(err)
	}
	defer dead.Close()
	for letter, err := range dead.Records(ctx) {
		if err != nil {
			log.Panic(err)
		}
		for _, h := range letter.Headers[:6] {
			fmt.Printf("%s: %s\n", h.Key, h.Value)
		}
		break
	}
	// Output:
	// x-dead-queue: charger
	// x-dead-topic: payments
	// x-dead-partition: 0
	// x-dead-offset: 0
	// x-dead-attempts: 2
	// x-dead-cause: rejected
}
