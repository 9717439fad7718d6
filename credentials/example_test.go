package credentials_test

import (
	"context"
	"log"

	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/producer"
)

func ExampleLoad() {
	billing, err := credentials.Load("/etc/billing/raftwood.conf")
	if err != nil {
		log.Fatal(err)
	}
	p, err := producer.New(context.Background(), producer.Config{Brokers: []string{"one.example.com:9092"}, Credentials: billing})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
}
