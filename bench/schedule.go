package bench

import (
	"context"
	"time"
)

// catchUp is how long after its planned end a fixed-rate run may go on sending
// what it owes.
const catchUp = 10 * time.Second

// A schedule says when each record is due.
type schedule struct {
	scenario Scenario
	start    time.Time
	issued   int64
}

func (s *schedule) elapsed() time.Duration { return time.Since(s.start) }

// next waits until a record is due and returns when that was, and the time now.
// At a fixed rate a stall does not move the plan, so it shows in the latency of
// every record that it held up.
func (s *schedule) next(ctx context.Context) (due, now time.Duration, ok bool) {
	now = s.elapsed()
	if s.scenario.Rate == 0 {
		return now, now, now < s.scenario.end()
	}
	rate := int64(s.scenario.Rate)
	due = time.Duration(s.issued/rate)*time.Second + time.Duration(s.issued%rate*int64(time.Second)/rate)
	if due >= s.scenario.end() || now >= s.scenario.end()+catchUp {
		return 0, now, false
	}
	if now < due {
		select {
		case <-time.After(due - now):
		case <-ctx.Done():
			return 0, now, false
		}
		now = s.elapsed()
	}
	s.issued++
	return due, now, true
}

// owed counts the records that were planned and not issued.
func (s *schedule) owed() int64 {
	rate, end, second := int64(s.scenario.Rate), int64(s.scenario.end()), int64(time.Second)
	return end/second*rate + (end%second*rate+second-1)/second - s.issued
}
