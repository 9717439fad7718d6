package notify

import (
	"context"
	"time"
)

// Sleep returns after d, or sooner if it receives from wake, which may be nil, or
// if ctx ends. It reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Backoff is a pause between retries that starts at Min and doubles up to Max.
type Backoff struct{ Min, Max time.Duration }

// Delay returns the pause after the given number of failures in a row, counted from 1.
func (b Backoff) Delay(failures int) time.Duration {
	doublings := max(failures-1, 0)
	if b.Min > b.Max>>doublings {
		return b.Max
	}
	return b.Min << doublings
}

// Until calls done, at once and then after each pause, until it returns true. It
// returns false if ctx ends first.
func (b Backoff) Until(ctx context.Context, done func() bool) bool {
	for failures := 1; !done(); failures++ {
		if !Sleep(ctx, b.Delay(failures), nil) {
			return false
		}
	}
	return true
}
