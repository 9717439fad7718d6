package backup

import (
	"cmp"
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
)

// DefaultParallel is how many partitions or chunks a command works on at once, unless it is told.
const DefaultParallel = 4

// Progress is how far a stage of a command has got.
type Progress struct {
	// Stage is a word such as "Copying".
	Stage string
	// Done counts up to Total, in a unit that depends on the stage.
	Done, Total int64
	// Bytes is the amount of data that the command has moved.
	Bytes int64
}

// Work is what the long commands have in common.
type Work struct {
	// Parallel is how many partitions or chunks are worked on at once. Zero means DefaultParallel.
	Parallel int
	// Progress may be nil. Its calls do not overlap.
	Progress func(Progress)
}

// A crew runs a command's stages, and reports their progress.
type crew struct {
	Work
	mu  sync.Mutex
	now Progress
}

// begin starts a stage.
func (c *crew) begin(stage string, total int64) {
	c.mu.Lock()
	c.now.Stage, c.now.Done, c.now.Total = stage, 0, total
	c.mu.Unlock()
	c.advance(0, 0)
}

func (c *crew) advance(done, bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now.Done, c.now.Bytes = min(c.now.Done+done, c.now.Total), c.now.Bytes+bytes
	if c.Progress != nil {
		c.Progress(c.now)
	}
}

// each calls do for 0 to n-1, in parallel. The first failure ends the others.
func (c *crew) each(ctx context.Context, n int, do func(ctx context.Context, i int) error) error {
	workers, working := errgroup.WithContext(ctx)
	workers.SetLimit(cmp.Or(c.Parallel, DefaultParallel))
	for i := 0; i < n && working.Err() == nil; i++ {
		workers.Go(func() error { return do(working, i) })
	}
	return cmp.Or(workers.Wait(), ctx.Err())
}
