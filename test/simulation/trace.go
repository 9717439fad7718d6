package simulation

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

// trace records what happens in a history. Most are never printed, so it formats nothing until then.
type trace struct {
	mu     sync.Mutex
	began  time.Time
	events []event
	frozen bool
}

type event struct {
	at     time.Duration
	format string
	args   []any
}

// add keeps args, which must not change afterwards.
func (t *trace) add(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.frozen {
		t.events = append(t.events, event{time.Since(t.began), format, args})
	}
}

// freeze drops all later events, so that a failure is the last.
func (t *trace) freeze() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.frozen = true
}

func (t *trace) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var out strings.Builder
	for _, e := range t.events {
		fmt.Fprintf(&out, "%10.4f %s\n", e.at.Seconds(), fmt.Sprintf(e.format, e.args...))
	}
	return out.String()
}
