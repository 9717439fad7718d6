package cli

import (
	"os"
	"runtime/debug"

	"github.com/raftwood/raftwood/internal/base/capacity"
)

// limitHeap sets Go's soft memory limit from the memory available to the process,
// unless GOMEMLIMIT has set it.
func limitHeap() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(capacity.Process().Heap())
	}
}
