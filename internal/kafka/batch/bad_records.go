package batch

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// MaxBadRecords is the number of bad records at which Validate stops looking. It is
// the most that librdkafka puts into a batch by default.
const MaxBadRecords = 10_000

// BadRecord is a record that breaks a topic's rules.
type BadRecord struct {
	Index int32 // in its batch
	Err   error
}

// BadRecords refuses a batch for some of its records.
type BadRecords struct {
	Records []BadRecord // in order, and at least one
}

// cause prefers a bad timestamp, since Kafka gives its code to the whole batch.
func (e *BadRecords) cause() BadRecord {
	for _, r := range e.Records {
		if errors.Is(r.Err, kerr.InvalidTimestamp) {
			return r
		}
	}
	return e.Records[0]
}

func (e *BadRecords) Error() string {
	cause := e.cause()
	if others := len(e.Records) - 1; others > 0 {
		return fmt.Sprintf("record %d of the batch, with %d more: %v", cause.Index, others, cause.Err)
	}
	return fmt.Sprintf("record %d of the batch: %v", cause.Index, cause.Err)
}

// Unwrap gives the batch's error code.
func (e *BadRecords) Unwrap() error { return e.cause().Err }
