package window

import (
	"slices"
	"sort"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// Progress is the replicated part of a queue's state. Locks are not replicated.
type Progress struct {
	// Start is the first offset that is not finished: the share-partition start offset.
	Start int64 `json:"start"`
	// Runs ascend from Start. An offset that is in none has no recorded outcome yet.
	Runs []Run `json:"runs,omitempty"`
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
}

// DeadLetter is a record that must be copied to a dead-letter topic.
type DeadLetter struct {
	Offset   int64 `json:"offset"`
	Attempts int16 `json:"attempts"`
	Cause
	To Address `json:"to"`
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
	Runs       []Run        `json:"runs,omitempty"`       // a later one overwrites an earlier one
	Dead       int64        `json:"dead,omitempty"`       // to add
	Lost       int64        `json:"lost,omitempty"`       // to add
	Duplicates int64        `json:"duplicates,omitempty"` // to add
	Letters    []DeadLetter `json:"letters,omitempty"`
	Published  int64        `json:"posted,omitempty"` // the number of the last dead letter that was published
}

func (c Change) empty() bool { return len(c.Runs) == 0 && c.Published == 0 }

// Clone returns a copy that shares nothing with p.
func (p Progress) Clone() Progress {
	p.Runs, p.Letters = slices.Clone(p.Runs), slices.Clone(p.Letters)
	return p
}

// Apply makes a change.
func (p *Progress) Apply(c Change) {
	for rest := c.Runs; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].First > rest[n-1].Last {
			n++
		}
		p.overwrite(rest[:n])
		rest = rest[n:]
	}
	for len(p.Runs) > 0 && p.Runs[0].First <= p.Start {
		if r := &p.Runs[0]; !r.Done && r.Last >= p.Start {
			r.First = p.Start
			break
		}
		p.Start = max(p.Start, p.Runs[0].Last+1)
		p.Runs = p.Runs[1:]
	}
	p.Dead, p.Lost, p.Duplicates = p.Dead+c.Dead, p.Lost+c.Lost, p.Duplicates+c.Duplicates
	p.Letters = append(p.Letters, c.Letters...)
	if n := min(c.Published-p.Published, int64(len(p.Letters))); n > 0 {
		p.Letters, p.Published = p.Letters[n:], p.Published+n
	}
}

// overwrite lays ascending runs over p's, in one pass over those they touch.
func (p *Progress) overwrite(runs []Run) {
	from := sort.Search(len(p.Runs), func(i int) bool { return p.Runs[i].Last >= runs[0].First-1 })
	to := sort.Search(len(p.Runs), func(i int) bool { return p.Runs[i].First > runs[len(runs)-1].Last+1 })
	var merged []Run
	old := p.Runs[from:to]
	for _, r := range runs {
		for len(old) > 0 && old[0].First <= r.Last {
			if old[0].First < r.First {
				merged = appendRun(merged, Run{Span{old[0].First, min(old[0].Last, r.First-1)}, old[0].Outcome})
			}
			if old[0].Last > r.Last {
				old[0].First = r.Last + 1
				break
			}
			old = old[1:]
		}
		merged = appendRun(merged, r)
	}
	for _, r := range old {
		merged = appendRun(merged, r)
	}
	p.Runs = slices.Replace(p.Runs, from, to, merged...)
}

func appendRun(runs []Run, r Run) []Run {
	if n := len(runs) - 1; n >= 0 && runs[n].Last+1 == r.First && runs[n].Outcome == r.Outcome {
		runs[n].Last = r.Last
		return runs
	}
	return append(runs, r)
}

// Count returns how many offsets from Start on are finished, and how many wait
// for a retry that is not due yet.
func (p Progress) Count(now int64) (done, retrying int64) {
	for _, r := range p.Runs {
		if r.Done {
			done += r.Len()
		} else if r.Due > now {
			retrying += r.Len()
		}
	}
	return done, retrying
}
