package admin_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/raftwood/raftwood/admin"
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
