package delayq

// A cancel that won is remembered for an hour, or until this many more have.
// These decide what the state is, so changing one needs a new formatVersion.
const (
	maxWins   = 100_000
	winMillis = 3_600_000
)

// win says that the record at an offset was cancelled, by an entry that ended at
// the offset by.
type win struct{ offset, by, at int64 }

// cancels remembers the latest cancels that won, so that clients can ask.
type cancels struct {
	wins []win // oldest first
	won  map[int64]struct{}
	// knownFrom is the first offset at which a cancel that is not in wins has lost.
	knownFrom int64
}

func (c *cancels) add(w win) {
	if len(c.wins) == maxWins {
		c.forgetOldest()
	}
	if c.won == nil {
		c.won = map[int64]struct{}{}
	}
	c.wins, c.won[w.offset] = append(c.wins, w), struct{}{}
}

func (c *cancels) expire(now int64) {
	for len(c.wins) > 0 && now-c.wins[0].at > winMillis {
		c.forgetOldest()
	}
}

func (c *cancels) forgetOldest() {
	delete(c.won, c.wins[0].offset)
	c.knownFrom = c.wins[0].by + 1
	if c.wins = c.wins[1:]; len(c.wins) == 0 {
		c.wins, c.won = nil, nil
	}
}

// Outcome is what came of a cancel.
type Outcome int

const (
	// Undecided means that the cancel, or its transaction, has not committed.
	Undecided Outcome = iota
	// Cancelled means that the record will never be released.
	Cancelled
	// NotPending means that the release won, or that there was no such record.
	NotPending
	// Forgotten means that the cancel is too old to tell.
	Forgotten
)

// outcome tells what the cancel at one offset did to the record at another.
func (s *state) outcome(record, cancel int64) Outcome {
	switch _, won := s.cancels.won[record]; {
	case won:
		return Cancelled
	case cancel >= s.ledger.end || record < cancel && s.ledger.isCancellable(record):
		return Undecided
	case cancel < s.cancels.knownFrom:
		return Forgotten
	}
	return NotPending
}
