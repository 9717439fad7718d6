package mesh

import (
	"sync"
	"sync/atomic"
)

// maxIdleWorkers covers the calls that share a sync on a busy connection.
const maxIdleWorkers = 64

// workers runs one connection's calls, each at once. It reuses its goroutines, since
// growing a new one's stack costs a good part of a small append.
type workers struct {
	tasks *sync.WaitGroup
	jobs  chan func()
	idle  atomic.Int32
}

func newWorkers(tasks *sync.WaitGroup) *workers {
	return &workers{tasks: tasks, jobs: make(chan func())}
}

func (w *workers) run(job func()) {
	select {
	case w.jobs <- job:
	default:
		w.tasks.Go(func() { w.work(job) })
	}
}

func (w *workers) work(job func()) {
	for job != nil {
		job()
		if job = nil; w.idle.Add(1) <= maxIdleWorkers {
			job = <-w.jobs
		}
		w.idle.Add(-1)
	}
}

// close ends each goroutine after its job. No run may follow.
func (w *workers) close() { close(w.jobs) }
