package producer

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
)

// Every failed send matches exactly one of ErrNotWritten and ErrUnknown under
// errors.Is, and also wraps its cause.
var (
	// ErrNotWritten means that the message is not in the log and never will
	// be. Sending it again cannot store it twice.
	ErrNotWritten = errors.New("not written")

	// ErrUnknown means that the message may be in the log, or may yet arrive
	// there. Sending it again may store it twice.
	ErrUnknown = errors.New("unknown whether written")

	// ErrClosed is the cause of a send that follows Close.
	ErrClosed = errors.New("the producer is closed")

	// ErrTopicRecreated is the cause when a transaction, a cancel or Transform
	// rests on a topic that has been deleted and made again.
	ErrTopicRecreated = client.ErrTopicRecreated
)

// An attemptTracker gathers the evidence that a failed message was not written.
//
// kgo reports only the last attempt's error, and gives the same error to every
// record queued behind, so the error alone proves nothing. But kgo passes each
// batch through its compressor before each attempt to write it, and never
// encodes a record that it has failed. Counting those calls bounds the attempts
// that can have carried a message. The count covers all partitions, which errs
// towards ErrUnknown.
type attemptTracker struct {
	compressor kgo.Compressor // nil for none
	attempts   atomic.Uint64
	dialErr    atomic.Pointer[error] // of the latest dial; nil if it succeeded
	latest     atomic.Int32          // what has happened since the latest attempt

	// buffering is held for reading while several messages are buffered as one.
	// A broker's answer waits for it, since kgo calls OnBrokerRead first.
	buffering sync.RWMutex
}

// A topic's metadata can deny a right too, and kgo then fails a batch that may
// be on its way. So a denial is the attempt's own only if no metadata has come.
const (
	metadataCame = iota
	attemptSent
	attemptAnswered
)

func (w *attemptTracker) Compress(dst *bytes.Buffer, src []byte, flags ...kgo.CompressFlag) ([]byte, kgo.CompressionCodecType) {
	w.attempts.Add(1)
	w.latest.Store(attemptSent)
	if w.compressor == nil {
		return src, kgo.CodecNone
	}
	return w.compressor.Compress(dst, src, flags...)
}

// OnProduceRecordPartitioned runs under the lock that keeps r's batch from
// being sent or failed.
func (w *attemptTracker) OnProduceRecordPartitioned(r *kgo.Record, _ int32) {
	s := sendOf(r)
	s.batched, s.attemptsAtBatching = true, w.attempts.Load()
}

func (w *attemptTracker) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err == nil {
		w.dialErr.Store(nil)
		return
	}
	w.dialErr.Store(&err)
}

func (w *attemptTracker) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if kmsg.Key(key) == kmsg.Produce {
		w.buffering.Lock()
		defer w.buffering.Unlock()
	}
	if kmsg.Key(key) == kmsg.Metadata {
		w.latest.Store(metadataCame)
	} else if kmsg.Key(key) == kmsg.Produce && err == nil {
		w.latest.CompareAndSwap(attemptSent, attemptAnswered)
	}
}

// verdict returns ErrNotWritten or ErrUnknown for a send that kgo has failed.
func (w *attemptTracker) verdict(s *send, cause error) error {
	attempts := w.attempts.Load()
	neverSent := !s.batched || attempts == s.attemptsAtBatching
	// With a single attempt since the producer was idle, the refusal answers
	// that attempt: not a retry, nor a batch ahead in the pipeline.
	denied := errors.Is(cause, kerr.TopicAuthorizationFailed) && w.latest.Load() == attemptAnswered
	refusedOutright := attempts == s.attemptsAtIdle+1 && (isRefusal(cause) || denied)
	if neverSent || refusedOutright {
		return ErrNotWritten
	}
	return ErrUnknown
}

// isRefusal reports whether err can only be a broker's answer to a batch that
// it did not append.
func isRefusal(err error) bool {
	code, _ := errors.AsType[*kerr.Error](err)
	switch code {
	case kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp,
		kerr.CorruptMessage, kerr.UnsupportedCompressionType:
		return true
	}
	return false
}

func (w *attemptTracker) timedOut(after time.Duration) error {
	if err := w.dialErr.Load(); err != nil {
		return fmt.Errorf("no acknowledgement within %v: %w", after, *err)
	}
	// kgo retries these refusals without saying which it got.
	return fmt.Errorf("no acknowledgement within %v: the partition may lack a leader, replicas in sync or disk space", after)
}

func failure(topic string, verdict, cause error) error {
	return fmt.Errorf("send to %.255q: %w: %w", topic, verdict, cause)
}
