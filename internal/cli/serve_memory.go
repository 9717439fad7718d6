package cli

import (
	"os"
	"runtime/debug"

	"github.com/raftwood/raftwood/internal/base/capacity"
)

// limitHeap has garbage collected before it takes the process past its memory,
// unless GOMEMLIMIT says when.
func limitHeap() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(capacity.Process().Heap())
	}
}
