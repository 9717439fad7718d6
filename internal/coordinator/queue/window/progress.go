package window

import (
	"maps"
	"slices"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// Progress is the replicated part of a queue's state. Locks are not replicated.
type Progress struct {
	// Start is the first offset that is not finished: the share-partition start offset.
	Start int64 `json:"start"`
	// Runs ascend from Start. An offset that is in none has no recorded outcome yet.
	Runs Runs `json:"runs,omitzero"`
	// Errors has the last error of retries that may expire, by offset. Any other record can die
	// only by failing once more.
	Errors map[int64][]byte `json:"errors,omitempty"`
	// Dead counts the records that were given up, with or without a dead letter.
	Dead int64 `json:"dead,omitempty"`
	// Lost counts the offsets that were deleted before they were finished.
	Lost int64 `json:"lost,omitempty"`
	// Duplicates counts the records that were skipped for their job id.
	Duplicates int64 `json:"duplicates,omitempty"`
	// Letters have yet to be published. The first has the number Published+1.
	Letters   []DeadLetter `json:"letters,omitempty"`
	Published int64        `json:"posted,omitempty"`
}

// Span is the offsets from First through Last.
type Span struct {
	First int64 `json:"f"`
	Last  int64 `json:"l"`
}

// Len is the number of offsets.
func (s Span) Len() int64 { return s.Last - s.First + 1 }

// Run is consecutive offsets with the same outcome.
type Run struct {
	Span
	Outcome
}

// Outcome is either Done, or a retry.
type Outcome struct {
	Done     bool             `json:"d,omitempty"`
	Attempts int16            `json:"a,omitempty"`
	Due      int64            `json:"t,omitempty"` // Unix milliseconds
	Crashes  queuemsg.Crashes `json:"c,omitempty"`
	Expires  int64            `json:"x,omitempty"`
}

// DeadLetter is a record that must be copied to a dead-letter topic.
type DeadLetter struct {
	Offset   int64 `json:"offset"`
	Attempts int16 `json:"attempts"`
	Cause
	// Error is the text of the last failure, if there is one. As a string, JSON could make it six
	// times as long.
	Error []byte  `json:"error,omitempty"`
	To    Address `json:"to"`
}

// Cause is why a record was given up. At most one field is set, and none if the record ran out of
// attempts. It is stored as flags since feature level 1 knows only the first.
type Cause struct {
	Rejected bool `json:"rejected,omitempty"`
	Expired  bool `json:"expired,omitempty"`
}

// Name is the value of the header queuemsg.DeadCause.
func (c Cause) Name() string {
	switch {
	case c.Rejected:
		return "rejected"
	case c.Expired:
		return "expired"
	}
	return "attempts"
}

// Address is where a dead letter goes. It is fixed when the record is given up, so that every
// retry goes to the one partition that can recognize a duplicate.
type Address struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
}

// Change is an update to a Progress.
type Change struct {
	Runs       []Run            `json:"runs,omitempty"`       // a later one overwrites an earlier one
	Errors     map[int64][]byte `json:"errors,omitempty"`     // an empty one is removed
	Dead       int64            `json:"dead,omitempty"`       // to add
	Lost       int64            `json:"lost,omitempty"`       // to add
	Duplicates int64            `json:"duplicates,omitempty"` // to add
	Letters    []DeadLetter     `json:"letters,omitempty"`
	Published  int64            `json:"posted,omitempty"` // the number of the last dead letter that was published
}

func (c Change) empty() bool { return len(c.Runs) == 0 && c.Published == 0 }

// Clone returns a copy that later changes to p do not affect.
func (p Progress) Clone() Progress {
	p.Runs, p.Errors, p.Letters = p.Runs.clone(), maps.Clone(p.Errors), slices.Clone(p.Letters)
	return p
}

// Apply makes a change.
func (p *Progress) Apply(c Change) {
	for rest := c.Runs; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].First > rest[n-1].Last {
			n++
		}
		p.Runs.overwrite(rest[:n])
		rest = rest[n:]
	}
	for r := p.Runs.first(); r.First <= p.Start && (r.Done || r.Last < p.Start); r = p.Runs.first() {
		p.Start = max(p.Start, r.Last+1)
		p.Runs.dropFirst()
	}
	for offset, text := range c.Errors {
		p.Errors = withError(p.Errors, offset, text)
	}
	p.Dead, p.Lost, p.Duplicates = p.Dead+c.Dead, p.Lost+c.Lost, p.Duplicates+c.Duplicates
	p.Letters = append(p.Letters, c.Letters...)
	if n := min(c.Published-p.Published, int64(len(p.Letters))); n > 0 {
		p.Letters, p.Published = dropLetters(p.Letters, n), p.Published+n
	}
}

// withError sets an entry of Progress.Errors, or removes it if text is empty.
func withError(all map[int64][]byte, offset int64, text []byte) map[int64][]byte {
	if len(text) == 0 {
		delete(all, offset)
		return all
	}
	if all == nil {
		all = map[int64][]byte{}
	}
	all[offset] = text
	return all
}

// dropLetters drops the first n, and lets go of their memory with the last.
func dropLetters(letters []DeadLetter, n int64) []DeadLetter {
	if n == int64(len(letters)) {
		return nil
	}
	return letters[n:]
}

// Count returns how many offsets from Start on are finished, and how many wait
// for a retry that is not due yet.
func (p Progress) Count(now int64) (done, retrying int64) {
	for r := range p.Runs.All() {
		if r.Done {
			done += r.Len()
		} else if r.Due > now {
			retrying += r.Len()
		}
	}
	return done, retrying
}
