// Receipts turns each record of "orders" into two records of "emails", exactly once:
// a receipt now, and a reminder to review the order after a delay. It runs until Ctrl-C.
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
	"time"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/producer"
)

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092", "HOST:PORT of one or more brokers, separated by commas")
	id := flag.String("id", "receipts-1", "transactional id; each instance needs its own, and keeps it across restarts")
	delay := flag.Duration("delay", 30*time.Second, "time until the reminder")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	cfg := producer.TransformConfig{Group: "receipts", Inputs: []string{"orders"}}
	cfg.Brokers, cfg.Topic, cfg.TransactionalID = strings.Split(*brokers, ","), "emails", *id

	// Both emails and the order's offset commit in one transaction. The function may see an
	// order again after an abort, so it must have no effect other than its sends.
	err := producer.Transform(ctx, cfg, func(order consumer.Record, tx *producer.Transaction) error {
		receipt := producer.Message{Key: order.Key, RoutingKey: "customer.receipt", Value: fmt.Appendf(nil, "You paid %s cents.", order.Value)}
		if err := tx.Send(receipt); err != nil {
			return err
		}
		return tx.Send(producer.Message{
			Key: order.Key, RoutingKey: "customer.reminder", Value: []byte("How was your order?"),
			Delay: *delay, DelayID: orderID(order), // by which any program can cancel it
		})
	})
	if err != nil {
		log.Fatal(err) // a restart with the same id repeats no email
	}
}

func orderID(order consumer.Record) string {
	for _, h := range order.Headers {
		if h.Key == "order" {
			return string(h.Value)
		}
	}
	return ""
}
