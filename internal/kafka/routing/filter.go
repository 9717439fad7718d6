package routing

import (
	"bytes"
	"iter"
	"strings"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

// Filter matches the records that any of its bindings does. A nil Filter matches every record. It
// is safe for concurrent use.
type Filter struct {
	headers  []Header
	bindings []compiled
}

type compiled struct {
	key     *pattern // nil for any key
	headers uint64   // a bit for each of Filter.headers
	any     bool
}

// For returns the filter of those bindings that apply to a topic, or nil if none does. The
// bindings must have passed Parse or Check.
func For(topic string, bindings []Binding) *Filter {
	f := new(Filter)
	for _, b := range bindings {
		if b.Topic != "" && b.Topic != topic {
			continue
		}
		c := compiled{any: b.Any}
		if b.Key != "" {
			c.key = compile(b.Key)
		}
		for _, h := range b.Headers {
			c.headers |= 1 << len(f.headers)
			f.headers = append(f.headers, h)
		}
		f.bindings = append(f.bindings, c)
	}
	if len(f.bindings) == 0 {
		return nil
	}
	return f
}

// Match reports whether a record with these headers matches. Of several routing keys, the last counts.
func (f *Filter) Match(headers iter.Seq2[string, []byte]) bool {
	if f == nil {
		return true
	}
	var seen found
	for name, value := range headers {
		note(f, &seen, name, value)
	}
	return f.accepts(seen)
}

// MatchRecord is Match for a record in a batch. It allocates nothing.
func (f *Filter) MatchRecord(r batch.Record) bool {
	if f == nil {
		return true
	}
	var seen found
	for name, value := range r.Headers() {
		note(f, &seen, name, value)
	}
	return f.accepts(seen)
}

// found is what a record's headers have of what a Filter asks for.
type found struct {
	key     []byte
	headers uint64
}

func note[T string | []byte](f *Filter, seen *found, name T, value []byte) {
	if Is(name, KeyHeader) {
		seen.key = value
	}
	for i, h := range f.headers {
		if string(value) == h.Value && Is(name, h.Name) {
			seen.headers |= 1 << i
		}
	}
}

// Is reports whether a header has a name, in any case of its ASCII letters.
func Is[T string | []byte](name T, header string) bool {
	if len(name) != len(header) {
		return false
	}
	for i := range len(header) {
		if a, b := name[i], header[i]; a != b && (a|0x20 != b|0x20 || a|0x20 < 'a' || a|0x20 > 'z') {
			return false
		}
	}
	return true
}

func (f *Filter) accepts(seen found) bool {
	for _, b := range f.bindings {
		met := seen.headers & b.headers
		if (met == b.headers || b.any && met != 0) && (b.key == nil || b.key.match(seen.key)) {
			return true
		}
	}
	return false
}

// pattern is an automaton whose states are bits: bit i is set if the pattern's first i words can
// match the key so far. All states advance at once, so a match reads the key once, and never backtracks.
type pattern struct {
	words        map[string]uint64 // the states that each literal word advances
	star, hashes uint64
	final        uint64
}

func compile(text string) *pattern {
	p := &pattern{words: map[string]uint64{}, final: 1}
	for word := range strings.SplitSeq(text, ".") {
		switch {
		case word == "#" && p.hashes&(p.final>>1) != 0:
			continue // #.# is #, so one step in match passes over any #
		case word == "#":
			p.hashes |= p.final
		case word == "*":
			p.star |= p.final
		default:
			p.words[word] |= p.final
		}
		p.final <<= 1
	}
	return p
}

// match splits the key as RabbitMQ does: the empty key has no words, and in any other a word may be empty.
func (p *pattern) match(key []byte) bool {
	states := 1 | (1&p.hashes)<<1
	for more := len(key) > 0; more && states != 0; {
		var word []byte
		word, key, more = bytes.Cut(key, []byte{'.'})
		states = (states&(p.star|p.words[string(word)]))<<1 | states&p.hashes
		states |= (states & p.hashes) << 1
	}
	return states&p.final != 0
}
