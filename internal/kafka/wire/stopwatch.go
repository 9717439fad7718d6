package wire

import (
	"sync/atomic"
	"time"
)

// origin puts stopwatches on the monotonic clock.
var origin = time.Now()

// A stopwatch is run by one goroutine and read by any.
type stopwatch struct {
	started atomic.Int64 // since origin; 0 when stopped
}

func (w *stopwatch) start() { w.started.Store(int64(time.Since(origin)) | 1) }
func (w *stopwatch) stop()  { w.started.Store(0) }

func (w *stopwatch) elapsed() time.Duration {
	started := w.started.Load()
	if started == 0 {
		return 0
	}
	return time.Since(origin) - time.Duration(started)
}
