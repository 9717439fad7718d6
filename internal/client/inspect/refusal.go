package inspect

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Refusal words a broker's error about subject. The broker's own message names
// the cause better than the code's general description, where there is one. It
// may be in message or in err.
func Refusal(subject string, err error, message string) error {
	if err == nil {
		return nil
	}
	if message == "" && kafkaerr.HasMessage(err) {
		message = err.Error()
	}
	code, ok := errors.AsType[*kerr.Error](err)
	_, worded := errors.AsType[refused](err)
	switch {
	case !ok || worded:
		return Classify(fmt.Errorf("%s: %w", subject, err))
	case code == kerr.UnknownTopicOrPartition || code == kerr.GroupIDNotFound:
		message = "it does not exist"
	case code == kerr.InvalidTopicException && message == "":
		message = "not a valid name"
	case code == kerr.NonEmptyGroup:
		message = "it has live members; stop them first"
	case message == "":
		message = code.Description
	}
	return Classify(refused{fmt.Sprintf("%s: %s (%s)", subject, message, code.Message), code})
}

// refused still matches its code under errors.Is, but does not print the code's description.
type refused struct {
	text string
	code *kerr.Error
}

func (r refused) Error() string { return r.text }

func (r refused) Unwrap() error { return r.code }

// ResponseError is Refusal for a response's error code and message.
func ResponseError(subject string, code int16, message *string) error {
	if message == nil {
		message = new(string)
	}
	return Refusal(subject, kerr.ErrorForCode(code), *message)
}
