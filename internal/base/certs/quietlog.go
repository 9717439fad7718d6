package certs

import (
	"cmp"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

const (
	quietPeriod = time.Minute
	maxWarnings = 60 // in a quietPeriod
)

// A quietLog keeps whoever retries a failing handshake from flooding the log.
type quietLog struct {
	*slog.Logger

	mu    sync.Mutex
	since time.Time
	said  map[string]bool
}

func newQuietLog(logger *slog.Logger) *quietLog {
	return &quietLog{Logger: cmp.Or(logger, slog.New(slog.DiscardHandler))}
}

// warn logs each distinct warning once in a quietPeriod.
func (q *quietLog) warn(message string, args ...any) {
	line := fmt.Sprint(message, args)
	q.mu.Lock()
	if time.Since(q.since) > quietPeriod {
		q.since, q.said = time.Now(), map[string]bool{}
	}
	fresh := !q.said[line] && len(q.said) < maxWarnings
	if fresh {
		q.said[line] = true
	}
	q.mu.Unlock()
	if fresh {
		q.Warn(message, args...)
	}
}
