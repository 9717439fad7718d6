// Billing reads the topic "orders" as a member of a consumer group, until Ctrl-C.
// Several instances share the partitions, and a restart continues from the last commit.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/raftwood/raftwood/consumer"
)

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092", "HOST:PORT of one or more brokers, separated by commas")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, strings.Split(*brokers, ",")); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, brokers []string) error {
	c, err := consumer.New(ctx, consumer.Config{Brokers: brokers, Topics: []string{"orders"}, Group: "billing"})
	if err != nil {
		return err
	}
	// A record's offset is committed only after the loop has moved past it. So delivery
	// is at least once: after a crash, the last few orders may be billed again.
	for order, err := range c.Records(ctx) {
		switch {
		case err == nil:
			fmt.Printf("billed %s %s cents\n", order.Key, order.Value)
		case ctx.Err() == nil:
			log.Print(err) // the consumer retries, and the loop ends only with ctx
		}
	}
	return c.Close() // commits, and leaves the group
}
