package load

import "math/bits"

// A ledger holds the sequence numbers read from one stream, in memory that
// grows only with the gaps among them.
type ledger struct {
	next  uint64 // above the greatest
	count uint64
	gaps  seqSet // below next, and not read
}

func (l *ledger) has(seq uint64) bool { return seq < l.next && !l.gaps.has(seq) }

func (l *ledger) add(seq uint64) {
	l.count++
	if seq < l.next {
		l.gaps.remove(seq)
		return
	}
	for skipped := l.next; skipped < seq; skipped++ {
		l.gaps.add(skipped)
	}
	l.next = seq + 1
}

// seqSet is a sparse bit set, since gaps and failures come in runs.
type seqSet map[uint64]uint64

func (s seqSet) has(seq uint64) bool { return s[seq/64]&(1<<(seq%64)) != 0 }
func (s seqSet) remove(seq uint64)   { s[seq/64] &^= 1 << (seq % 64) }

func (s *seqSet) add(seq uint64) {
	if *s == nil {
		*s = seqSet{}
	}
	(*s)[seq/64] |= 1 << (seq % 64)
}

func (s seqSet) all(yield func(uint64) bool) {
	for word, set := range s {
		for ; set != 0; set &= set - 1 {
			if !yield(word*64 + uint64(bits.TrailingZeros64(set))) {
				return
			}
		}
	}
}
