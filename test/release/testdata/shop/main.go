// Shop is a user's program. It sends three orders to the brokers that its
// arguments name, and prints the first four that its group reads.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/producer"
)

func main() {
	ctx, brokers := context.Background(), os.Args[1:]
	if err := errors.Join(send(ctx, brokers), bill(ctx, brokers)); err != nil {
		log.Fatal(err)
	}
}

func send(ctx context.Context, brokers []string) error {
	p, err := producer.New(ctx, producer.Config{Brokers: brokers, Topic: "orders"})
	if err != nil {
		return err
	}
	for i := 0; i < 3 && err == nil; i++ {
		_, err = p.Send(ctx, producer.Message{Key: []byte("alice"), Value: fmt.Append(nil, "order ", i+1)})
	}
	return errors.Join(err, p.Close())
}

func bill(ctx context.Context, brokers []string) error {
	c, err := consumer.New(ctx, consumer.Config{Brokers: brokers, Topics: []string{"orders"}, Group: "billing"})
	if err != nil {
		return err
	}
	for read := 0; read < 4 && err == nil; {
		var records []consumer.Record
		records, err = c.Poll(ctx)
		for _, r := range records {
			fmt.Println(string(r.Value))
		}
		read += len(records)
	}
	return errors.Join(err, c.Commit(ctx), c.Close())
}
