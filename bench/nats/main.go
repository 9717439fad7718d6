// Nats is logbench's agent for NATS JetStream. It is a module of its own, so that
// Raftwood does not depend on NATS. It starts three servers as processes, and
// puts on them the same load, from the same generator, as the other systems get.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/raftwood/raftwood/bench/internal/agent"
)

// serverArgument, with a settings file, makes this program one of the servers.
const serverArgument = "server"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if len(os.Args) == 3 && os.Args[1] == serverArgument {
		err = serve(ctx, os.Args[2])
	} else {
		err = agent.Serve(ctx, os.Stdin, os.Stdout, start)
	}
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "nats agent:", err)
		os.Exit(1)
	}
}
