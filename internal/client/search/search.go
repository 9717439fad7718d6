// Package search picks records by key, header or text, for the consume command and the console.
package search

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// The limits of a Query, which bound the work for each record.
const (
	maxHeaders   = 32
	maxTermBytes = 64 << 10
)

// Header is the same type as the SDK's.
type Header = struct {
	Key   string
	Value []byte
}

// Query is what a user asks for. A record must meet all of it, so the zero Query matches every record.
type Query struct {
	// Key is the whole key, byte for byte. Nil allows any. No Key matches a null key.
	Key []byte
	// Headers are each NAME, which a record must have, or NAME=VALUE, which one of its headers must
	// equal byte for byte. The name ends at the first "=". No VALUE matches a null value.
	Headers []string
	// Text occurs in the key, the value or a header's value, in any letter case.
	Text string
}

// Matcher is a checked Query. It is safe for concurrent use, and its zero value matches every record.
type Matcher struct {
	key     []byte
	headers []Header // a nil Value allows any
	text    []byte   // in upper case, if fold is set
	fold    bool
}

// Compile checks q. Its errors are for the user who typed q.
func (q Query) Compile() (Matcher, error) {
	if len(q.Headers) > maxHeaders {
		return Matcher{}, fmt.Errorf("a search may name %d headers, and this one names %d", maxHeaders, len(q.Headers))
	}
	for _, term := range append([]string{string(q.Key), q.Text}, q.Headers...) {
		if len(term) > maxTermBytes {
			return Matcher{}, fmt.Errorf("a key, header or text to search for may have %d bytes, and one has %d", maxTermBytes, len(term))
		}
	}
	m := Matcher{key: bytes.Clone(q.Key), text: []byte(q.Text)}
	for _, term := range q.Headers {
		name, value, hasValue := strings.Cut(term, "=")
		if name == "" {
			return Matcher{}, fmt.Errorf("the header to search for, %.100q, is not NAME or NAME=VALUE", term)
		}
		h := Header{Key: name}
		if hasValue {
			h.Value = []byte(value)
		}
		m.headers = append(m.headers, h)
	}
	// Changing case replaces every byte that is not UTF-8 with one character, so such a text is compared as it is.
	if utf8.ValidString(q.Text) && strings.ToUpper(q.Text) != strings.ToLower(q.Text) {
		m.text, m.fold = bytes.ToUpper(m.text), true
	}
	return m, nil
}

// Match reports whether the record with these parts meets the query.
func (m Matcher) Match(key, value []byte, headers []Header) bool {
	if !allows(m.key, key) {
		return false
	}
	for _, want := range m.headers {
		if !slices.ContainsFunc(headers, func(h Header) bool { return h.Key == want.Key && allows(want.Value, h.Value) }) {
			return false
		}
	}
	return m.hasText(key) || m.hasText(value) || slices.ContainsFunc(headers, func(h Header) bool { return m.hasText(h.Value) })
}

// allows reports whether want is nil or equals got. It tells an empty got from a null one.
func allows(want, got []byte) bool {
	return want == nil || got != nil && bytes.Equal(want, got)
}

func (m Matcher) hasText(b []byte) bool {
	if m.fold {
		b = bytes.ToUpper(b)
	}
	return bytes.Contains(b, m.text)
}
