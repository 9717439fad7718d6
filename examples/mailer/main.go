// Mailer works through one audience's part of the topic "emails" as a queue, with retries and dead
// letters, until Ctrl-C. Any number of instances can share the work, whatever the partition count.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/raftwood/raftwood/worker"
)

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092", "HOST:PORT of one or more brokers, separated by commas")
	audience := flag.String("audience", "customer", "whose emails to send: customer or staff")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	cfg := worker.Config{
		Brokers:     strings.Split(*brokers, ","),
		Queue:       *audience + "-mailer",
		Topics:      []string{"emails"},
		Bindings:    []worker.Binding{{Key: *audience + ".#"}}, // the brokers send this queue no other emails
		Concurrency: 8,
		OrderByKey:  true, // a customer's second email waits while the first is retried
		OnError:     func(err error) { log.Print(err) },
	}
	if err := worker.Run(ctx, cfg, send); err != nil {
		log.Fatal(err)
	}
}

// send stands in for a mail server, and shows the three outcomes of a job.
func send(_ context.Context, email worker.Record) error {
	switch to := string(email.Key); {
	case to == "nobody":
		// Rejected: the record goes to the dead-letter topic, customer-mailer.dead.
		return worker.Permanent(errors.New("no such mailbox"))
	case to == "bob" && email.Attempt == 1:
		// Released: the record comes back after the back-off, a second by default.
		return errors.New("the mailbox is busy")
	default:
		// Accepted: the record is done.
		fmt.Printf("to %s, attempt %d: %s\n", to, email.Attempt, email.Value)
		return nil
	}
}
