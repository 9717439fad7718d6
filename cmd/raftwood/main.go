// Command raftwood runs brokers, and manages, writes to and reads from a cluster.
package main

import (
	"os"

	"github.com/raftwood/raftwood/internal/cli"
)

func main() { os.Exit(cli.Main()) }
