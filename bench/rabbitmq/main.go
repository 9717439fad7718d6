// Rabbitmq is logbench's agent for RabbitMQ's quorum queues. It is a module of its own, so that
// Raftwood does not depend on an AMQP client. It starts three nodes as processes, and puts on them
// the same load, from the same generator, as the other systems get.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/raftwood/raftwood/bench/internal/agent"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := agent.Serve(ctx, os.Stdin, os.Stdout, start)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "rabbitmq agent:", err)
		os.Exit(1)
	}
}
