package partition

import (
	"math"
	"time"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/log"
)

// topicDelay implements delay.ms, which holds the high watermark below the batches that are younger
// than Settings.Delay. It searches the log only when a batch has come due, and sets a timer only
// when there is a reader.
type topicDelay struct {
	mu    iolock.Mutex
	delay time.Duration // the setting for which end and until were computed
	end   int64         // offset of the first batch that is not yet due
	until int64         // when the batch at end comes due, in Unix nanoseconds; 0 if not known
	timer *time.Timer
}

// delayRetry is the pause after the log could not be searched.
const delayRetry = 100 * time.Millisecond

// delayedHighWatermark returns the offset after the batches in [start, end) that have waited for
// Settings.Delay. If that is below end, the watchers will be woken when it rises.
func (l *leader) delayedHighWatermark(start, end int64) int64 {
	delay := l.p.settings.Load().Delay
	if delay <= 0 {
		return end
	}
	h := &l.topicDelay
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.delay != delay {
		h.delay, h.end, h.until = delay, 0, 0
	}
	now := l.p.Now()
	if h.end < start {
		h.end, h.until = start, 0
	}
	if h.end < end && now.UnixNano() >= h.until {
		if err := h.advance(l.p.group.Log(), end, now); err != nil {
			_ = l.p.readError(err) // reports any damage; the high watermark stays until a search succeeds
			h.until = now.Add(delayRetry).UnixNano()
		}
	}
	if h.end < end {
		// Set afresh each time, since a timer does not follow a step of the wall clock.
		if wait := time.Duration(h.until - now.UnixNano()); h.timer == nil {
			h.timer = time.AfterFunc(wait, l.p.watchers.wake)
		} else {
			h.timer.Reset(wait)
		}
	}
	return min(h.end, end)
}

func (h *topicDelay) advance(lg *log.Log, end int64, now time.Time) error {
	if lg == nil {
		return log.ErrClosed
	}
	hidden, err := appendedAfter(lg, now.Add(-h.delay))
	if err != nil {
		return err
	}
	if h.end, h.until = max(h.end, min(hidden, end)), 0; h.end == end {
		return nil
	}
	var view log.View
	defer view.Release()
	if err := lg.ReadOffset(&view, h.end, end, 1); err != nil {
		return err
	}
	if len(view.Entries) == 0 {
		h.end = end
	} else {
		h.until = int64(plus(time.Duration(view.Entries[0].AppendedAt), h.delay))
	}
	return nil
}

// plus adds two durations that are not negative, and stops at the longest.
func plus(a, b time.Duration) time.Duration { return min(a, math.MaxInt64-b) + b }
