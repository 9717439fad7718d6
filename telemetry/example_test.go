package telemetry_test

import (
	"context"
	"log"

	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/telemetry"
	"github.com/raftwood/raftwood/worker"
)

// Each job's span is a child of the send that made it, and the parent of the send that it makes.
func Example() {
	ctx := context.Background()
	observer, err := telemetry.New(telemetry.Config{})
	if err != nil {
		log.Fatal(err)
	}
	p, err := producer.New(ctx, producer.Config{Topic: "shipped", Observer: observer})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	ship := func(ctx context.Context, order worker.Record) error {
		_, err := p.Send(ctx, producer.Message{Key: order.Key})
		return err
	}
	log.Print(worker.Run(ctx, worker.Config{Queue: "shipping", Topics: []string{"orders"}}, observer.Handler("shipping", ship)))
}
