package queuemsg

import (
	"encoding/binary"
	"strings"
	"time"
	"unicode"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// MaxHold is the setting that bounds the renewals of a lock.
	MaxHold = "queue.hold.max.ms"
	// DeadError is the header of a dead letter that has its Failure.Error.
	DeadError = DeadPrefix + "error"

	// MaxErrorBytes bounds Failure.Error.
	MaxErrorBytes = 512
	// MaxDelay bounds Failure.Delay, as it does a queue's back-off.
	MaxDelay = 7 * 24 * time.Hour
)

// The tags of a Failure: text, and 8 bytes of milliseconds.
const errorTag, delayTag = ownTag + 1, ownTag + 2

// Failure goes with a batch of releases or rejections. The zero value says nothing.
type Failure struct {
	Error string // as ErrorText returns it
	// Delay takes the place of the queue's back-off, if HasDelay is set.
	Delay    time.Duration
	HasDelay bool
}

// Put adds f to a batch's tags.
func (f Failure) Put(tags *kmsg.Tags) {
	if f.Error != "" {
		tags.Set(errorTag, []byte(f.Error))
	}
	if f.HasDelay {
		ms := (f.Delay + time.Millisecond - 1).Milliseconds() // never early
		tags.Set(delayTag, binary.BigEndian.AppendUint64(nil, uint64(ms)))
	}
}

// FailureOf returns what Put added. A delay that is malformed or out of range comes back negative.
func FailureOf(tags *kmsg.Tags) (f Failure) {
	tags.Each(func(tag uint32, data []byte) {
		switch tag {
		case errorTag:
			f.Error = ErrorText(string(data[:min(len(data), MaxErrorBytes+1)]))
		case delayTag:
			f.HasDelay, f.Delay = true, -1
			if len(data) == 8 && binary.BigEndian.Uint64(data) <= uint64(MaxDelay.Milliseconds()) {
				f.Delay = time.Duration(binary.BigEndian.Uint64(data)) * time.Millisecond
			}
		}
	})
	return f
}

// ErrorText makes one line of valid UTF-8, of at most MaxErrorBytes. A control character becomes a
// space, and text that was cut ends in an ellipsis.
func ErrorText(s string) string {
	long := len(s) > MaxErrorBytes
	s = strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) {
			return ' '
		}
		return r
	}, s[:min(len(s), MaxErrorBytes)])
	if !long && len(s) <= MaxErrorBytes {
		return s
	}
	const ellipsis = "…"
	s = strings.ToValidUTF8(s[:min(len(s), MaxErrorBytes-len(ellipsis))], "")
	return s + ellipsis
}
