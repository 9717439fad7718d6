package window

import (
	"iter"
	"math/bits"
)

// positions is a set of positions in Window.records.
type positions struct {
	words []uint64
	used  []uint64 // has a bit for each word that is not zero
}

func (s *positions) add(i int) {
	for len(s.words) <= i>>6 {
		s.words = append(s.words, 0)
	}
	for len(s.used) <= i>>12 {
		s.used = append(s.used, 0)
	}
	s.words[i>>6] |= 1 << (i & 63)
	s.used[i>>12] |= 1 << (i >> 6 & 63)
}

func (s *positions) remove(i int) {
	if s.words[i>>6] &^= 1 << (i & 63); s.words[i>>6] == 0 {
		s.used[i>>12] &^= 1 << (i >> 6 & 63)
	}
}

func (s *positions) clear() { s.words, s.used = s.words[:0], s.used[:0] }

// next returns the first member at or after i, or none.
func (s *positions) next(i int) int {
	if i>>6 >= len(s.words) {
		return none
	}
	if rest := s.words[i>>6] >> (i & 63); rest != 0 {
		return i + bits.TrailingZeros64(rest)
	}
	for word := i>>6 + 1; word>>6 < len(s.used); word = (word | 63) + 1 {
		if rest := s.used[word>>6] >> (word & 63); rest != 0 {
			word += bits.TrailingZeros64(rest)
			return word<<6 + bits.TrailingZeros64(s.words[word])
		}
	}
	return none
}

// between yields the members from one position up to another. The set may change meanwhile.
func (s *positions) between(from, to int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := s.next(from); i != none && i < to && yield(i); {
			i = s.next(i + 1)
		}
	}
}

type timer struct {
	at       int64
	position int
}

func (t timer) before(u timer) bool { return t.at < u.at || t.at == u.at && t.position < u.position }

// timers is a min-heap. container/heap would allocate for each timer.
type timers []timer

// first returns the earliest time, or Never.
func (h timers) first() int64 {
	if len(h) == 0 {
		return Never
	}
	return h[0].at
}

func (h *timers) push(t timer) {
	*h = append(*h, t)
	s, i := *h, len(*h)-1
	for ; i > 0 && t.before(s[(i-1)/2]); i = (i - 1) / 2 {
		s[i] = s[(i-1)/2]
	}
	s[i] = t
}

// pop removes the earliest timer, and returns its position.
func (h *timers) pop() int {
	s, n := *h, len(*h)-1
	position, t, i := s[0].position, s[n], 0
	for child := 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && s[child+1].before(s[child]) {
			child++
		}
		if !s[child].before(t) {
			break
		}
		s[i] = s[child]
	}
	s[i], *h = t, s[:n]
	return position
}
