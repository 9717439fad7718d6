package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/raftwood/raftwood/producer"
)

// lineProducer turns lines into records. The producer's buffer bounds its memory.
type lineProducer struct {
	template   producer.Message
	separator  separator
	keepEmpty  bool
	tombstones bool
	limit      int  // bytes in a batch, and so in a line
	limitKnown bool // false if the user may not read the topic's settings, and limit is the default
	producer   *producer.Producer

	sending sync.Mutex // held from checking the context to handing a record over
	tally   tally
}

func (f *lineProducer) tooLong() error {
	if f.limitKnown {
		return fmt.Errorf("it is longer than the topic's max.message.bytes, %d", f.limit)
	}
	return fmt.Errorf("it is longer than %d bytes, the limit for a user without describe-configs on the topic", f.limit)
}

// run sends the lines of in until they end, one fails or ctx ends. It then waits
// for every result, closes the producer, and returns how many were written.
// Cancelling ctx is an error for piped input, which is then incomplete, but not for typed input.
func (f *lineProducer) run(ctx context.Context, in io.Reader, typed bool) (int64, error) {
	feeding, stop := context.WithCancel(ctx)
	defer stop()
	exhausted := make(chan struct{})
	// A read cannot be interrupted, so this goroutine may be left waiting in one.
	go func() {
		number, err := eachLine(in, f.limit, func(number int64, line []byte) error {
			return f.send(feeding, stop, number, line)
		})
		if errors.Is(err, errLineTooLong) {
			err = f.tooLong()
		}
		if err != nil && feeding.Err() == nil {
			f.tally.record(number, err)
		}
		if feeding.Err() == nil {
			close(exhausted)
		}
	}()
	interrupted := false
	select {
	case <-exhausted:
	case <-feeding.Done():
		interrupted = !typed
	}
	f.sending.Lock()
	defer f.sending.Unlock()
	closeErr := f.producer.Close()
	written, err := f.tally.outcome(interrupted)
	return written, errors.Join(err, closeErr)
}

func (f *lineProducer) send(ctx context.Context, stop func(), number int64, line []byte) error {
	if len(line) == 0 && !f.keepEmpty {
		return nil
	}
	m := f.template
	m.Value = line
	if f.separator != "" {
		var found bool
		if m.Key, m.Value, found = bytes.Cut(line, []byte(f.separator)); !found {
			return fmt.Errorf("it has no key separator %q", f.separator)
		}
	}
	if f.tombstones && len(m.Value) == 0 {
		m.Value = nil
	}

	f.sending.Lock()
	defer f.sending.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	f.producer.SendAsync(ctx, m, func(_ producer.Result, err error) {
		if errors.Is(err, context.Canceled) && errors.Is(err, producer.ErrNotWritten) {
			return // cancelled while waiting for buffer space, so the line counts as unread
		}
		if f.tally.record(number, err); err != nil {
			stop()
		}
	})
	// Framing may take a large line over the limit. Waiting for its result keeps
	// later lines from being written past the failure.
	if len(line) > f.limit/2 {
		return f.producer.Flush(ctx)
	}
	return nil
}

// tally gathers the results of lines, which come in no particular order.
type tally struct {
	mu          sync.Mutex
	written     int64
	lastWritten int64 // line number
	unknown     int64
	failedLine  int64 // the lowest
	failure     error
}

func (t *tally) record(line int64, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		t.written++
		t.lastWritten = max(t.lastWritten, line)
		return
	}
	if errors.Is(err, producer.ErrUnknown) {
		t.unknown++
	}
	if t.failure == nil || line < t.failedLine {
		t.failedLine, t.failure = line, err
	}
}

// outcome returns the number of records written. If some lines were not written, the error
// tells the user from which line to resume.
func (t *tally) outcome(interrupted bool) (int64, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failure == nil {
		if interrupted {
			return t.written, fmt.Errorf("interrupted; wrote %s: all lines through %d, and none after", plural(t.written, "record"), t.lastWritten)
		}
		return t.written, nil
	}
	state := fmt.Sprintf("wrote %s: all lines before it", plural(t.written, "record"))
	switch {
	case t.written == 0:
		state = "no record was acknowledged"
	case t.lastWritten > t.failedLine:
		state += fmt.Sprintf(", and some after it, up to line %d", t.lastWritten)
	case t.unknown == 0:
		state += ", and none after"
	}
	if t.unknown > 0 {
		state += fmt.Sprintf("; %s from that line on may or may not have been written", plural(t.unknown, "record"))
	}
	return t.written, fmt.Errorf("line %d: %w; %s", t.failedLine, t.failure, state)
}
