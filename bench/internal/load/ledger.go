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
	l.gaps.addRange(l.next, seq)
	l.next = seq + 1
}

// seqSet is a sparse bit set, since gaps and failures come in runs.
type seqSet map[uint64]uint64

func (s seqSet) has(seq uint64) bool { return s[seq/64]&(1<<(seq%64)) != 0 }
func (s seqSet) remove(seq uint64)   { s[seq/64] &^= 1 << (seq % 64) }

// addRange leaves out to.
func (s *seqSet) addRange(from, to uint64) {
	for from < to {
		if *s == nil {
			*s = seqSet{}
		}
		n := min(to-from, 64-from%64)
		(*s)[from/64] |= (1<<n - 1) << (from % 64)
		from += n
	}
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
