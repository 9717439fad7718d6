// Package slowsync gives other programs a slow disk, without their help and without
// privileges. The kernel holds each of their syncs until this process lets it go on.
package slowsync

import (
	"os/exec"
	"sync"
	"sync/atomic"
	"time"
)

// A Throttle slows the programs that it starts, and their descendants. The syncs
// of each process take turns, as if it had a disk of its own. Each is held for the
// cost, and then does its real work. A nil Throttle slows nothing.
type Throttle struct {
	cost   atomic.Int64
	filter *filter

	mu     sync.Mutex
	counts map[int]int64 // by process id
}

// New returns a Throttle whose cost is 0.
func New() (_ *Throttle, err error) {
	t := &Throttle{counts: map[int]int64{}}
	if t.filter, err = newFilter(t.charge); err != nil {
		return nil, err
	}
	return t, nil
}

// Start is cmd.Start.
func (t *Throttle) Start(cmd *exec.Cmd) error {
	if t == nil {
		return cmd.Start()
	}
	return t.filter.start(cmd)
}

// Slow sets the cost of the syncs that are called before lift is.
func (t *Throttle) Slow(cost time.Duration) (lift func()) {
	if t == nil {
		return func() {}
	}
	t.cost.Store(int64(cost))
	return func() { t.cost.Store(0) }
}

// charge counts a sync, and returns its cost.
func (t *Throttle) charge(pid int) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[pid]++
	return time.Duration(t.cost.Load())
}

// Count returns how many syncs a process has called.
func (t *Throttle) Count(pid int) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[pid]
}

// Close should follow the end of the programs, since their syncs fail afterwards.
func (t *Throttle) Close() error {
	if t == nil {
		return nil
	}
	return t.filter.close()
}
