package replicas

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/partition"
)

const (
	defaultCleanEvery = 2 * time.Second

	// Retention mostly waits for a commit. Compaction takes memory and disk time.
	retentionWorkers  = 8
	compactionWorkers = 2

	// syncTimeout is how long a cleaner waits for the controller to confirm the settings.
	syncTimeout = time.Second
)

// task is the state of retention or of compaction on one replica.
type task struct {
	running  atomic.Bool
	failures errorLog // used only by the worker for which running was set
}

// cleaner does one kind of cleaning on all replicas. Each kind has workers of
// its own, so that a long compaction delays no retention.
type cleaner struct {
	failure string
	workers int
	task    func(*replica) *task
	clean   func(*replica, context.Context, *partition.Partition) error
}

func (s *Set) startCleaners() {
	for _, c := range []cleaner{
		{"retention failed", retentionWorkers, func(r *replica) *task { return &r.retention }, (*replica).retain},
		{"compaction failed", compactionWorkers, func(r *replica) *task { return &r.compaction }, (*replica).compact},
	} {
		due := make(chan *replica)
		s.running.Go(func() { c.sweep(s, due) })
		for range c.workers {
			s.running.Go(func() { c.work(due) })
		}
	}
}

func (r *replica) retain(ctx context.Context, p *partition.Partition) error {
	if retain := r.set.cfg.Retain; retain != nil {
		return retain(ctx, r.topic.Load().ID, r.index, p)
	}
	return p.Retain(ctx)
}

func (r *replica) spare(ctx context.Context, p *partition.Partition, end int64) int64 {
	if spare := r.set.cfg.Spare; spare != nil {
		return spare(ctx, r.topic.Load().ID, r.index, p, end)
	}
	return end
}

// refresh is partition.Config.Refresh. A broker can lead a partition while it is cut off from the
// controller, which may have been told meanwhile to keep more.
func (r *replica) refresh(ctx context.Context) bool {
	s := r.set
	timeout := s.cfg.Host.Timeout(syncTimeout, 3)
	// One wait serves all replicas for a while, since the workers also free the followers' disks.
	if failed := s.syncFailed.Load(); failed != nil && time.Since(*failed) < timeout {
		return false
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := s.cfg.Controller.Sync(limited); err != nil {
		if ctx.Err() == nil {
			s.syncFailed.Store(new(time.Now()))
			s.syncWarnings.Do(func() {
				s.cfg.Logger.Warn("retention and compaction wait until the controller confirms the settings", "error", err)
			})
		}
		return false
	}
	r.reconfigure()
	return true
}

// sweep periodically hands the workers every open replica that they are not cleaning already.
func (c cleaner) sweep(s *Set, due chan<- *replica) {
	defer close(due)
	for notify.Sleep(s.ctx, cmp.Or(s.cfg.CleanEvery, defaultCleanEvery), nil) {
		for r := range s.all {
			if r.partition.Load() != nil && c.task(r).running.CompareAndSwap(false, true) {
				due <- r
			}
		}
	}
}

func (c cleaner) work(due <-chan *replica) {
	for r := range due {
		task := c.task(r)
		r.use(func(p *partition.Partition) {
			if err := c.clean(r, r.ctx, p); err != nil && r.ctx.Err() == nil {
				task.failures.note(r.set.cfg.Logger, c.failure, err, "partition", r.name)
			}
		})
		task.running.Store(false)
	}
}
