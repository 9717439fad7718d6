package cli

import (
	"errors"
	"fmt"
	"sync"

	"github.com/raftwood/raftwood/producer"
)

// tally gathers the results of an input's numbered messages, which come in no particular order.
type tally struct {
	mu          sync.Mutex
	written     int64
	lastWritten int64 // its number
	unknown     int64
	failedAt    int64 // the lowest
	failure     error
}

func (t *tally) record(number int64, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		t.written++
		t.lastWritten = max(t.lastWritten, number)
		return
	}
	if errors.Is(err, producer.ErrUnknown) {
		t.unknown++
	}
	if t.failure == nil || number < t.failedAt {
		t.failedAt, t.failure = number, err
	}
}

// outcome returns the number of records written. If some were not, the error tells the user
// from which line, or other unit of the input, to resume.
func (t *tally) outcome(unit string, interrupted bool) (int64, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.failure == nil && interrupted && t.written == 0:
		return 0, errors.New("interrupted; wrote no record")
	case unit == "", t.failure == nil && !interrupted:
		return t.written, t.failure
	case t.failure == nil:
		return t.written, fmt.Errorf("interrupted; wrote %s: all %ss through %d, and none after", plural(t.written, "record"), unit, t.lastWritten)
	}
	state := fmt.Sprintf("wrote %s: all %ss before it", plural(t.written, "record"), unit)
	switch {
	case t.written == 0:
		state = "no record was acknowledged"
	case t.lastWritten > t.failedAt:
		state += fmt.Sprintf(", and some after it, up to %s %d", unit, t.lastWritten)
	case t.unknown == 0:
		state += ", and none after"
	}
	if t.unknown > 0 {
		state += fmt.Sprintf("; %s from that %s on may or may not have been written", plural(t.unknown, "record"), unit)
	}
	return t.written, fmt.Errorf("%s %d: %w; %s", unit, t.failedAt, t.failure, state)
}
