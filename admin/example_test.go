package admin_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/worker"
)

// A program can create its topic at every start.
func Example() {
	ctx := context.Background()
	c, err := admin.New(ctx, admin.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	spec := admin.TopicSpec{Partitions: 6, Settings: map[string]string{"cleanup.policy": "compact"}}
	if _, err := c.CreateTopic(ctx, "prices", spec); err != nil && !errors.Is(err, admin.ErrExists) {
		log.Fatal(err)
	}
	settings, err := c.TopicSettings(ctx, "prices")
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range settings {
		if !s.Default {
			fmt.Println(s.Name, "is", s.Value)
		}
	}
	// Output: cleanup.policy is compact
}

func ExampleClient_Seek() {
	fill("orders", 2, 5) // two partitions of five records
	ctx := context.Background()
	c, err := admin.New(ctx, admin.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	moves, err := c.PlanSeek(ctx, "billing", admin.SeekSpec{Topics: []string{"orders"}, To: admin.AtOffset(3)})
	if err != nil {
		log.Fatal(err)
	}
	for _, m := range moves {
		fmt.Println("partition", m.Partition, "goes to offset", m.To)
	}
	if err := c.Seek(ctx, "billing", moves); err != nil {
		log.Fatal(err)
	}

	group, err := c.Group(ctx, "billing")
	if err != nil && !errors.Is(err, admin.ErrIncomplete) {
		log.Fatal(err)
	}
	if group.Lag != nil { // nil while a partition does not answer
		fmt.Println("the lag is", *group.Lag)
	}
	// Output:
	// partition 0 goes to offset 3
	// partition 1 goes to offset 3
	// the lag is 4
}

func ExampleClient_AddACLs() {
	ctx := context.Background()
	c, err := admin.New(ctx, admin.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	added, err := c.AddACLs(ctx,
		admin.ACL{User: "billing", Operation: admin.OpRead, Resource: admin.OnTopic, Name: "shop.", Prefix: true},
		admin.ACL{User: "billing", Operation: admin.OpRead, Resource: admin.OnGroup, Name: "billing"},
	)
	if err != nil {
		log.Fatal(err)
	}
	for _, acl := range added {
		fmt.Println(acl)
	}
	// Output:
	// allow billing: read on every topic that starts with shop.
	// allow billing: read on group billing
}

func ExampleClient_SetQuotas() {
	ctx := context.Background()
	c, err := admin.New(ctx, admin.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	backfill := admin.QuotaEntity{ClientID: "backfill"}
	if err := c.SetQuotas(ctx, backfill, admin.Rates{admin.ProduceRate: 10e6}); err != nil {
		log.Fatal(err)
	}
	// Run the backfill, and then lift its quota.
	was, err := c.DeleteQuotas(ctx, backfill)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("it could write %.0f bytes a second\n", was[admin.ProduceRate])
	// Output: it could write 10000000 bytes a second
}

func ExampleClient_Cluster() {
	ctx := context.Background()
	c, err := admin.New(ctx, admin.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	cluster, err := c.Cluster(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, b := range cluster.Brokers {
		fmt.Println("broker", b.ID, "is up:", b.Up)
	}
	// Output:
	// broker 1 is up: true
	// broker 2 is up: true
	// broker 3 is up: true
}

// An open transaction holds up the consumers of its partitions until it ends or times out.
func ExampleClient_AbortTransaction() {
	defer leaveOpen("stuck-export", "ledger")()
	ctx := context.Background()
	c, err := admin.New(ctx, admin.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	open, err := c.OpenTransactions(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, t := range open {
		if t.State != "Ongoing" { // a prepared one is for its manager to decide
			continue
		}
		if err := c.AbortTransaction(ctx, string(t.ID)); err != nil {
			log.Fatal(err)
		}
		fmt.Println("aborted", t.ID)
	}
	// Output: aborted stuck-export
}

func ExampleClient_Redrive() {
	fill("invoices", 1, 1)
	ctx := context.Background()
	mailer := worker.Config{Brokers: brokers, Queue: "invoice-mailer", Topics: []string{"invoices"}, Limit: 1}
	if err := worker.Run(ctx, mailer, func(context.Context, worker.Record) error {
		return worker.Permanent(errors.New("the template is missing"))
	}); err != nil {
		log.Fatal(err)
	}

	c, err := admin.New(ctx, admin.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	for _, letter := range awaitLetters(c, "invoice-mailer") { // from c.DeadLetters
		fmt.Println("offset", letter.Offset, "died because", letter.Error)
	}
	report, err := c.Redrive(ctx, "invoice-mailer", admin.RedriveOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("sent back", report.Sent)
	// Output:
	// offset 0 died because the template is missing
	// sent back 1
}
