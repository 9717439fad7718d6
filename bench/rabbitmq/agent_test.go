package main

import (
	"testing"
	"time"

	"github.com/raftwood/raftwood/bench/internal/agent"
	"github.com/raftwood/raftwood/bench/internal/load"
)

func TestEveryRecordComesBack(t *testing.T) {
	t.Setenv(agent.DirVariable, t.TempDir())
	a, err := start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer a.Close()
	spec := load.Default()
	// Each queue gets more than a consumer's prefetch, so the run ends only if acknowledgements work.
	spec.Pattern, spec.Size, spec.Partitions, spec.Warmup, spec.Duration, spec.Count = load.Queue, 256, 2, 0, time.Minute, 3*prefetch
	o, err := a.Run(t.Context(), spec, nil)
	if err != nil {
		t.Fatal(err)
	}
	if o.Err() != nil || o.Send.Records != spec.Count || o.Receive.Records != spec.Count {
		t.Errorf("sent %d and received %d, with %v", o.Send.Records, o.Receive.Records, o.Err())
	}
	spec.Pattern = load.Delay
	if _, err := a.Run(t.Context(), spec, nil); err == nil {
		t.Error("a pattern that the agent lacks was run")
	}
}
