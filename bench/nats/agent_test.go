package main

import (
	"os"
	"testing"
	"time"

	"github.com/raftwood/raftwood/bench/internal/agent"
	"github.com/raftwood/raftwood/bench/internal/load"
)

// TestMain makes the test program the agent, and its servers, when it is started as one.
func TestMain(m *testing.M) {
	if os.Getenv(agent.DirVariable) != "" {
		main()
		return
	}
	m.Run()
}

func TestEveryRecordComesBack(t *testing.T) {
	a, err := agent.Exec(t.Context(), os.Args[:1], t.TempDir(), t.Output(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := a.Close(); err != nil {
			t.Error(err)
		}
	}()
	spec := load.Default()
	spec.Size, spec.Partitions, spec.Warmup, spec.Duration, spec.Count = 256, 2, 0, time.Minute, 10_000
	for client := range publishers {
		spec.Client = client
		o, err := a.Run(t.Context(), spec, nil)
		if err != nil {
			t.Fatal(client, err)
		}
		if o.Err() != nil || o.Send.Records != spec.Count || o.Receive.Records != spec.Count {
			t.Errorf("%s: sent %d and received %d, with %v", client, o.Send.Records, o.Receive.Records, o.Err())
		}
	}
	spec.Pattern = load.Delay
	if _, err := a.Run(t.Context(), spec, nil); err == nil {
		t.Error("a pattern that the agent lacks was run")
	}
}
