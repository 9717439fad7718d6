package quota

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// maxMeasured is how many runs a CPUMeter measures at once. Each keeps a thread, even while it waits.
const maxMeasured = 8

// A CPUMeter finds the cost of one sort of work for the Request quota. It reads the thread's CPU
// clock, so no wait counts: not a long poll, a commit, a lock or a busy machine.
type CPUMeter struct {
	measuring atomic.Int32
	usual     atomic.Int64 // a moving average, in nanoseconds
}

// Run calls work, and returns what to charge for it. Beyond maxMeasured runs at once, that is
// the average of the last few.
func (m *CPUMeter) Run(work func()) float64 {
	const unit = float64(time.Second / 100)
	if m.measuring.Add(1) > maxMeasured {
		m.measuring.Add(-1)
		work()
		return float64(m.usual.Load()) / unit
	}
	defer m.measuring.Add(-1)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before := threadNanos()
	work()
	took := threadNanos() - before
	m.usual.Add((took - m.usual.Load()) / 16)
	return float64(took) / unit
}

func threadNanos() int64 {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t) // Linux and macOS both have this clock
	return t.Nano()
}
