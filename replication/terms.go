package replication

import (
	"slices"
	"sort"

	"github.com/raftwood/raftwood/log"
)

// termStart describes a term's first entry.
type termStart struct {
	termPlace
	// AppendedAt tells apart two leaders that have had the same term, as they can after a rollback. It is
	// 0 if it comes from a checkpoint of feature level 1, which does not store it.
	AppendedAt int64
}

type termPlace struct {
	Term   uint64
	Index  uint64
	Offset int64
}

// terms lists the terms of a log, oldest first, and is never empty. It answers
// all of Raft's reads without touching the disk, and reaches back past entries
// that have been dropped. Elements are never changed in place, so a copy of
// the slice stays valid.
type terms []termStart

var bootstrapTerms = terms{{termPlace: termPlace{Term: 1, Index: bootstrapIndex}}}

// keptTerms is how many terms a checkpoint keeps even without their entries.
const keptTerms = 64

// last returns the position of the last term for which reached holds, or -1.
func (t terms) last(reached func(termStart) bool) int {
	return sort.Search(len(t), func(i int) bool { return !reached(t[i]) }) - 1
}

func (t terms) position(index uint64) int {
	return t.last(func(s termStart) bool { return s.Index <= index })
}

// through returns the terms of the entries up to index.
func (t terms) through(index uint64) terms {
	return slices.Clip(t[:t.position(index)+1])
}

// agreeThrough returns the last index up to limit at which both have the same term, or 0
// if one of them does not reach back to it.
func (t terms) agreeThrough(other terms, limit uint64) uint64 {
	for {
		i, j := t.position(limit), other.position(limit)
		if i < 0 || j < 0 {
			return 0
		}
		if t[i].Term == other[j].Term {
			return limit
		}
		if limit = max(t[i].Index, other[j].Index); limit == 0 {
			return 0
		}
		limit--
	}
}

// from drops old terms that have no entry at or after index.
func (t terms) from(index uint64) terms {
	return t[max(0, min(t.position(index), len(t)-keptTerms)):]
}

// undated returns the terms as feature level 1 stores them.
func (t terms) undated() terms {
	t = slices.Clone(t)
	for i := range t {
		t[i].AppendedAt = 0
	}
	return t
}

// logEnd describes a log's end.
type logEnd struct {
	terms      terms
	index      uint64 // the last entry's
	offset     int64  // the log end offset
	appendedAt int64  // the last entry's
	// configuration is the latest in the log. previousConfiguration is committed, and comes back into
	// force if the latest is truncated.
	configuration, previousConfiguration *configuration
}

func (t logEnd) term() uint64 { return t.terms[len(t.terms)-1].Term }

// termAt returns an entry's term, or 0 if that is unknown.
func (t logEnd) termAt(index uint64) uint64 {
	if at := t.terms.position(index); at >= 0 && index <= t.index {
		return t.terms[at].Term
	}
	return 0
}

// advance moves the end past the next entry.
func (t *logEnd) advance(e log.Entry) error {
	if e.Kind == kindConfiguration {
		next, err := configurationIn(e)
		if err != nil {
			return err
		}
		t.configuration, t.previousConfiguration = next, t.configuration
	}
	if e.Term != t.term() {
		t.terms = append(t.terms[:len(t.terms):len(t.terms)], termStart{termPlace{Term: e.Term, Index: e.Index, Offset: e.Offset}, e.AppendedAt})
	}
	t.index, t.offset, t.appendedAt = e.Index, e.Offset+int64(e.Count), e.AppendedAt
	return nil
}

// TermEnd answers Kafka's OffsetForLeaderEpoch. It finds the log's greatest term that is not above term,
// and the offset at which it ends: the next term's first, or the log end offset. A term before all known
// ones ends where they begin. It is false while the replica is not running.
func (g *Group) TermEnd(term uint64) (found uint64, endOffset int64, ok bool) {
	r := g.replica.Load()
	if r == nil {
		return 0, 0, false
	}
	t := r.store.end()
	switch at := t.terms.last(func(s termStart) bool { return s.Term <= term }); at {
	case len(t.terms) - 1:
		return t.term(), t.offset, true
	case -1:
		return term, t.terms[0].Offset, true
	default:
		return t.terms[at].Term, t.terms[at+1].Offset, true
	}
}
