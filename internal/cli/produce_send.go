package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/producer"
)

// An inputFormat turns produce's input into messages.
type inputFormat interface {
	// unit is what read counts, such as "line". It is empty if the input is one record.
	unit() string
	// read calls send with each message and its number, from 1. The message need be valid only
	// during the call. read stops at the first error, and returns the number that met it.
	read(in io.Reader, to destination, send sendFunc) (int64, error)
}

type sendFunc func(number int64, m producer.Message) error

// destination is what produce's flags and the cluster say about all records.
type destination struct {
	template   producer.Message
	topic      kadm.TopicDetail // without partitions if the topic is missing
	limit      int              // bytes in a batch, and so in a record
	limitKnown bool             // false if the user may not read the topic's settings, and limit is the default
	restamps   bool             // the topic has LogAppendTime
}

// inputProducer sends the messages of an input. The producer's buffer bounds its memory.
type inputProducer struct {
	destination
	format   inputFormat
	producer *producer.Producer

	sending sync.Mutex // held from checking the context to handing a record over
	tally   tally
}

func (f *inputProducer) tooLong() error {
	if f.limitKnown {
		return fmt.Errorf("it is longer than the topic's max.message.bytes, %d", f.limit)
	}
	return fmt.Errorf("it is longer than %d bytes, the limit for a user without describe-configs on the topic", f.limit)
}

// run sends the messages of in until they end, one fails or ctx ends. It then waits
// for every result, closes the producer, and returns how many were written.
// Cancelling ctx is an error for piped input, which is then incomplete, but not for typed input.
func (f *inputProducer) run(ctx context.Context, in io.Reader, typed bool) (int64, error) {
	feeding, stop := context.WithCancel(ctx)
	defer stop()
	exhausted := make(chan struct{})
	// A read cannot be interrupted, so this goroutine may be left waiting in one.
	go func() {
		number, err := f.format.read(in, f.destination, func(number int64, m producer.Message) error {
			return f.send(feeding, stop, number, m)
		})
		if errors.Is(err, errTooLong) {
			err = f.tooLong()
		} else if errors.As(err, new(binaryError)) {
			err = fmt.Errorf("%w; --file sends it whole as one record, and --binary-lines splits it all the same", err)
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
	written, err := f.tally.outcome(f.format.unit(), interrupted)
	return written, errors.Join(err, closeErr)
}

// errInvalidRecord lists the usual causes, since kgo drops the one that the broker gives.
var errInvalidRecord = errors.New("the topic refused it, or a later record of its batch (INVALID_RECORD); " +
	"a compacted topic needs keys, and headers such as x-delay or a malformed x-job-id need the setting delay.headers=ignore or job.headers=ignore")

// headerFraming is the most that a header's two lengths take.
const headerFraming = 10

func (f *inputProducer) send(ctx context.Context, stop func(), number int64, m producer.Message) error {
	size := len(m.Key) + len(m.Value)
	for _, h := range m.Headers {
		size += len(h.Key) + len(h.Value) + headerFraming
	}
	if len(m.Key)+len(m.Value) > f.limit {
		return errTooLong
	}
	f.sending.Lock()
	defer f.sending.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	f.producer.SendAsync(ctx, m, func(_ producer.Result, err error) {
		if errors.Is(err, context.Canceled) && errors.Is(err, producer.ErrNotWritten) {
			return // cancelled while waiting for buffer space, so the message counts as unread
		}
		if errors.Is(err, kerr.InvalidRecord) {
			err = errInvalidRecord
		}
		if f.tally.record(number, err); err != nil {
			stop()
		}
	})
	// Framing may take a large record over the limit. Waiting for its result keeps
	// later ones from being written past the failure.
	if size > f.limit/2 {
		return f.producer.Flush(ctx)
	}
	return nil
}
