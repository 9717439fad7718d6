// Package kafkaerr carries a Kafka error code together with a message that
// names the cause, from where a request fails to where it is answered.
package kafkaerr

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
)

// maxMessageBytes keeps a message that quotes a client's input within the
// protocol's 16-bit string length.
const maxMessageBytes = 1024

type coded struct {
	code    *kerr.Error
	message string
}

func (e *coded) Error() string { return e.message }
func (e *coded) Unwrap() error { return e.code }

// New returns an error that matches code under errors.Is and reads as the
// formatted message.
func New(code *kerr.Error, format string, args ...any) error {
	return &coded{code: code, message: fmt.Sprintf(format, args...)}
}

// HasMessage reports whether err wraps an error from New whose message is not empty.
func HasMessage(err error) bool {
	e, ok := errors.AsType[*coded](err)
	return ok && e.message != ""
}

// Code returns the code that err carries: 0 for nil, and UNKNOWN_SERVER_ERROR
// for an error without one.
func Code(err error) int16 {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Code
	}
	return kerr.UnknownServerError.Code
}

// Message returns err's text for a response's nullable message field.
func Message(err error) *string {
	if err == nil {
		return nil
	}
	message := err.Error()
	if len(message) > maxMessageBytes {
		message = strings.ToValidUTF8(message[:maxMessageBytes], "") + "..."
	}
	return &message
}
