// Nightly emails the shop's owner a report each night, until Ctrl-C. The brokers keep the schedule,
// so any number of instances make one report, and a tick waits in the queue while none runs.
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

	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/worker"
)

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092", "HOST:PORT of one or more brokers, separated by commas")
	every := flag.Duration("every", 0, "report at this interval, instead of each night")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	schedule := producer.Schedule{Name: "report", Every: *every, Message: producer.Message{Topic: "nightly"}}
	if *every == 0 {
		schedule.Cron, schedule.Zone = "30 2 * * *", "Europe/Berlin"
	}
	if err := run(ctx, strings.Split(*brokers, ","), schedule); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, brokers []string, schedule producer.Schedule) error {
	p, err := producer.New(ctx, producer.Config{Brokers: brokers})
	if err != nil {
		return err
	}
	defer p.Close()

	// Every start declares the schedule. Its name keeps it one.
	if err := p.Schedule(ctx, schedule); err != nil {
		return err
	}
	cfg := worker.Config{Brokers: brokers, Queue: "nightly", Topics: []string{"nightly"}, OnError: func(err error) { log.Print(err) }}
	return worker.Run(ctx, cfg, func(ctx context.Context, tick worker.Record) error {
		_, err := p.Send(ctx, producer.Message{
			Topic: "emails", Key: []byte("owner"), RoutingKey: "staff.report",
			Value: fmt.Appendf(nil, "The report of %s is ready.", tick.Time.Format(time.DateTime)),
			// This handler may run twice for a tick. The id lets the mailer's queue drop the second email.
			JobID: fmt.Sprintf("report-%d-%d", tick.Partition, tick.Offset),
		})
		return err
	})
}
