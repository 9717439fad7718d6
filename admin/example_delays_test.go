package admin_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/producer"
)

func ExampleClient_CancelPending() {
	ctx := context.Background()
	p, err := producer.New(ctx, producer.Config{Brokers: brokers, Topic: "unpaid"})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	if _, err := p.Send(ctx, producer.Message{Key: []byte("order-7"), Delay: time.Hour}); err != nil {
		log.Fatal(err)
	}

	c, err := admin.New(ctx, admin.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	for after := ""; ; {
		page, err := c.Pending(ctx, "unpaid", after, 100)
		if err != nil {
			log.Fatal(err)
		}
		for _, r := range page.Records {
			switch err := c.CancelPending(ctx, "unpaid", r.ID); {
			case errors.Is(err, admin.ErrNotFound):
				fmt.Printf("too late for %s\n", r.Key)
			case err != nil:
				log.Fatal(err)
			default:
				fmt.Printf("cancelled %s\n", r.Key)
			}
		}
		if after = page.Next; after == "" {
			break
		}
	}
	// Output: cancelled order-7
}

func ExampleClient_Schedules() {
	ctx := context.Background()
	p, err := producer.New(ctx, producer.Config{Brokers: brokers, Topic: "reports"})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	if err := p.Schedule(ctx, producer.Schedule{Name: "nightly", Cron: "30 2 * * *"}); err != nil {
		log.Fatal(err)
	}

	c, err := admin.New(ctx, admin.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	schedules, err := c.Schedules(ctx, "reports")
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range schedules {
		fmt.Println(s.Name, "ticks next at", s.Next.UTC().Format("15:04"))
	}
	// Output: nightly ticks next at 02:30
}
