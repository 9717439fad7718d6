package delayq

// A successful cancel is remembered for an hour, or until maxCancellations more have succeeded.
// These constants affect the replicated state, so changing one needs a new formatVersion.
const (
	maxCancellations   = 100_000
	cancellationMillis = 3_600_000
)

// cancellation records that the record at offset was cancelled. by is the last offset of the batch
// or marker that committed the cancel, and at is its time.
type cancellation struct{ offset, by, at int64 }

// cancels remembers the latest successful cancels, so that clients can ask for the outcome.
type cancels struct {
	cancellations []cancellation // oldest first
	won           map[int64]struct{}
	// knownFrom is the offset from which the list is complete: a cancel at or after it that is not
	// listed has failed.
	knownFrom int64
}

func (c *cancels) add(w cancellation) {
	if len(c.cancellations) == maxCancellations {
		c.forgetOldest()
	}
	if c.won == nil {
		c.won = map[int64]struct{}{}
	}
	c.cancellations, c.won[w.offset] = append(c.cancellations, w), struct{}{}
}

func (c *cancels) expire(now int64) {
	for len(c.cancellations) > 0 && now-c.cancellations[0].at > cancellationMillis {
		c.forgetOldest()
	}
}

func (c *cancels) forgetOldest() {
	delete(c.won, c.cancellations[0].offset)
	c.knownFrom = c.cancellations[0].by + 1
	if c.cancellations = c.cancellations[1:]; len(c.cancellations) == 0 {
		c.cancellations, c.won = nil, nil
	}
}

// Outcome is what came of a cancel.
type Outcome int

const (
	// Undecided means that the cancel, or its transaction, has not committed.
	Undecided Outcome = iota
	// Cancelled means that the record will never be released.
	Cancelled
	// NotPending means that the record was sealed first, or that there was no such record.
	NotPending
	// Forgotten means that the cancel is too old to tell.
	Forgotten
)

// outcome tells what the cancel at one offset did to the record at another.
func (s *state) outcome(record, cancel int64) Outcome {
	switch _, won := s.cancels.won[record]; {
	case won:
		return Cancelled
	case cancel >= s.records.end || record < cancel && s.records.isCancellable(record):
		return Undecided
	case cancel < s.cancels.knownFrom:
		return Forgotten
	}
	return NotPending
}
