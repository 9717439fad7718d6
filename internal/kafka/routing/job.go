package routing

import (
	"bytes"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

const (
	// MaxJobIDBytes is the length of the longest job id.
	MaxJobIDBytes = 255
	// An expiry lies in the years 1973 to 5138. So one in seconds, microseconds or nanoseconds is
	// an error, instead of killing its job at once or never.
	minExpiry, maxExpiry = 100_000_000_000, 100_000_000_000_000
)

// Job is what a record's headers tell a queue.
type Job struct {
	ID      []byte // nil for none; borrowed from the record
	Expires int64  // Unix milliseconds, or 0 for never
}

// JobOf reads a record's id and expiry. The last id counts, and the earliest expiry. If a header
// is malformed, the error names it, and the job is what the other headers give.
//
// A dead letter has neither: its headers describe a job that is over, and a queue on the dead-letter
// topic must not find it expired, or the duplicate of another queue's letter.
func JobOf(r batch.Record) (job Job, err error) {
	bad := func(format string, args ...any) { err = kafkaerr.New(kerr.InvalidRecord, format, args...) }
	expire := func(at int64) {
		if job.Expires == 0 || at < job.Expires {
			job.Expires = at
		}
	}
	for name, value := range r.Headers() {
		switch {
		case Is(name, queuemsg.DeadQueue):
			return Job{}, nil
		case Is(name, queuemsg.JobID):
			if len(value) == 0 || len(value) > MaxJobIDBytes {
				bad("the header %s must have 1 to %d bytes, not %d", queuemsg.JobID, MaxJobIDBytes, len(value))
			} else {
				job.ID = value
			}
		case Is(name, queuemsg.ExpiresAt):
			if at := decimal(value); at < minExpiry || at >= maxExpiry {
				bad("the header %s must be a time in Unix milliseconds, of 12 to 14 digits, not %.40q", queuemsg.ExpiresAt, value)
			} else {
				expire(at)
			}
		case Is(name, queuemsg.TTL):
			if ttl := decimal(value); ttl < 1 || ttl >= maxExpiry {
				bad("the header %s must be a positive number of milliseconds, of up to 14 digits, not %.40q", queuemsg.TTL, value)
			} else if r.Time < minExpiry {
				bad("the header %s counts from the record's timestamp, and %d is no time in Unix milliseconds", queuemsg.TTL, r.Time)
			} else {
				expire(min(r.Time, maxExpiry) + ttl)
			}
		}
	}
	return job, err
}

// decimal returns -1 for what is no number.
func decimal(value []byte) int64 {
	n, err := strconv.ParseInt(string(bytes.TrimSpace(value)), 10, 64)
	if err != nil {
		return -1
	}
	return n
}
