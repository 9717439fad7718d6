package zeromq

import (
	"log/slog"
	"sync/atomic"

	"golang.org/x/time/rate"
)

// Stats counts what a gateway has done since it started.
type Stats struct {
	Written   int64 // messages that the cluster acknowledged
	Failed    int64 // well-formed messages that it did not
	Malformed int64 // messages and requests that made no sense
	Published int64 // records queued for subscribers, once for each
	Dropped   int64 // records not queued, as a subscriber was at its high-water mark
	Dealt     int64 // records queued for workers
	Lost      int64 // records committed for workers that are not known to have reached one
	Requests  int64
	BadPeers  int64 // connections refused or dropped
}

// Stats returns the counts so far.
func (g *Gateway) Stats() Stats {
	t := g.tally
	return Stats{
		Written: t.written.Load(), Failed: t.failed.Load(), Malformed: t.malformed.Load(),
		Published: t.published.Load(), Dropped: t.dropped.Load(), Dealt: t.dealt.Load(), Lost: t.lost.Load(),
		Requests: t.requests.Load(), BadPeers: t.badPeers.Load(),
	}
}

type tally struct {
	written, published, dealt, requests                    atomic.Int64
	failed, malformed, dropped, lost, badPeers, unreadable *eventLog
}

func newTally(logger *slog.Logger) *tally {
	const linesAtOnce, linesPerSecond = 20, 1
	kind := func(message string) *eventLog {
		return &eventLog{logger: logger, message: message, lines: rate.NewLimiter(linesPerSecond, linesAtOnce)}
	}
	return &tally{
		failed:     kind("a message was not acknowledged"),
		malformed:  kind("a message is malformed"),
		dropped:    kind("records were dropped for a slow subscriber"),
		lost:       kind("records may not have reached a worker"),
		badPeers:   kind("a peer was dropped"),
		unreadable: kind("reading from the cluster failed"),
	}
}

// An eventLog counts every event of one kind, and logs at a rate that no peer can
// fill a disk with.
type eventLog struct {
	atomic.Int64
	logger  *slog.Logger
	message string
	lines   *rate.Limiter
}

func (t *eventLog) add(n int, attrs ...any) {
	if total := t.Add(int64(n)); t.lines.Allow() {
		t.logger.Warn(t.message, append(attrs, "total", total)...)
	}
}
