package producer_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/raftwood/raftwood/producer"
)

func Example() {
	ctx := context.Background()
	p, err := producer.New(ctx, producer.Config{Brokers: brokers, Topic: "orders"})
	if err != nil {
		log.Fatal(err)
	}
	for _, event := range []string{"placed", "paid"} {
		result, err := p.Send(ctx, producer.Message{Key: []byte("order-17"), Value: []byte(event)})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(event, "is at offset", result.Offset)
	}
	if err := p.Close(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// placed is at offset 0
	// paid is at offset 1
}

func ExampleProducer_SendAsync() {
	ctx := context.Background()
	p, err := producer.New(ctx, producer.Config{Brokers: brokers, Topic: "readings", Compression: producer.Zstd})
	if err != nil {
		log.Fatal(err)
	}
	for i := range 3 {
		m := producer.Message{Key: []byte("sensor-4"), Value: fmt.Append(nil, 20+i)}
		p.SendAsync(ctx, m, func(result producer.Result, err error) {
			fmt.Println("offset", result.Offset, "error", err)
		})
	}
	if err := p.Close(); err != nil { // waits for the callbacks
		log.Fatal(err)
	}
	// Output:
	// offset 0 error <nil>
	// offset 1 error <nil>
	// offset 2 error <nil>
}

func ExampleProducer_Send_failure() {
	ctx := context.Background()
	p, err := producer.New(ctx, producer.Config{Brokers: brokers, Topic: "uploads"})
	if err != nil {
		log.Fatal(err)
	}
	_, err = p.Send(ctx, producer.Message{Value: make([]byte, 2<<20)})
	switch {
	case errors.Is(err, producer.ErrNotWritten):
		fmt.Println("not in the log: safe to send again")
	case errors.Is(err, producer.ErrUnknown):
		fmt.Println("perhaps in the log: sending again may store it twice")
	}
	if err := p.Close(); err != nil {
		log.Fatal(err)
	}
	// Output: not in the log: safe to send again
}
