// Package routing chooses records by their headers, as RabbitMQ's direct, topic and headers
// exchanges do. Brokers and clients share it.
package routing

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// KeyHeader holds a record's routing key. A record without it has the empty key.
const KeyHeader = "x-routing-key"

const (
	// MaxBindings and MaxHeaders bound one list of bindings, and the headers of all of them.
	MaxBindings = 64
	MaxHeaders  = 64
	// MaxKeyBytes bounds a routing key and a pattern, as AMQP does.
	MaxKeyBytes = 255
	// MaxWords bounds a pattern, so that its states fit in 64 bits.
	MaxWords = 63
)

// Binding matches the records that meet both its Key and its Headers.
type Binding struct {
	// Topic, if set, is the only topic to which the binding applies.
	Topic string
	// Key, if set, is a pattern for the routing key. Dots separate its words. The word * stands
	// for one word, and # for any number.
	Key string
	// Headers must all be on the record, or with Any at least one of them.
	Headers []Header
	Any     bool
}

// Header is met by a header with its name, in any letter case, and exactly its value.
type Header struct{ Name, Value string }

// Parse reads and checks bindings. Commas separate bindings, and spaces the terms of one:
//
//	order.*.eu, topic:audit login.#, match:any region=eu tier=gold
//
// Within a pattern, a name or a value, %XX stands for a byte.
func Parse(text string) ([]Binding, error) {
	var all []Binding
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		var b Binding
		for term := range strings.FieldsSeq(item) {
			if err := b.add(term); err != nil {
				return nil, fmt.Errorf("binding %.100q: %w", item, err)
			}
		}
		all = append(all, b)
	}
	if err := Check(all); err != nil {
		return nil, err
	}
	return all, nil
}

func (b *Binding) add(term string) (err error) {
	unescape := func(s string) string {
		plain, bad := url.PathUnescape(s)
		if bad != nil {
			err = errors.New("% must be followed by two hexadecimal digits; write %25 for the sign itself")
		}
		return plain
	}
	if name, value, ok := strings.Cut(term, "="); ok {
		b.Headers = append(b.Headers, Header{unescape(name), unescape(value)})
		return err
	}
	switch word, value, qualified := strings.Cut(term, ":"); {
	case !qualified && b.Key != "":
		return errors.New("it has two patterns; put a comma between bindings, and write %20 for a space")
	case !qualified:
		b.Key = unescape(term)
	case strings.EqualFold(word, "topic"):
		if value == "" || b.Topic != "" {
			return errors.New("topic: takes one topic's name, with no space before it")
		}
		b.Topic = unescape(value)
	case strings.EqualFold(term, "match:any"), strings.EqualFold(term, "match:all"):
		b.Any = strings.EqualFold(value, "any")
	default:
		return fmt.Errorf("%.100q is none of topic:NAME, match:all and match:any; write %%3A for a colon in a pattern", term)
	}
	return err
}

// Check reports the first binding that is malformed, or the limit that the list is over.
func Check(bindings []Binding) error {
	if len(bindings) > MaxBindings {
		return fmt.Errorf("there are %d bindings, and the limit is %d", len(bindings), MaxBindings)
	}
	headers := 0
	for _, b := range bindings {
		if err := b.check(); err != nil {
			return fmt.Errorf("binding %.100q: %w", b, err)
		}
		headers += len(b.Headers)
	}
	if headers > MaxHeaders {
		return fmt.Errorf("the bindings name %d headers, and the limit is %d", headers, MaxHeaders)
	}
	return nil
}

func (b Binding) check() error {
	words := strings.Split(b.Key, ".")
	switch {
	case b.Key == "" && len(b.Headers) == 0:
		return errors.New("it needs a pattern or a header; the pattern # matches every record")
	case len(b.Key) > MaxKeyBytes:
		return fmt.Errorf("its pattern has %d bytes, and the limit is %d", len(b.Key), MaxKeyBytes)
	case len(words) > MaxWords:
		return fmt.Errorf("its pattern has %d words, and the limit is %d", len(words), MaxWords)
	case slices.ContainsFunc(words, func(w string) bool { return len(w) > 1 && strings.ContainsAny(w, "*#") }):
		// RabbitMQ takes such a word literally, so that order* silently matches nothing.
		return errors.New("* and # stand for whole words, so they must be alone between dots")
	case b.Any && len(b.Headers) == 0:
		return errors.New("match:any needs headers")
	case slices.ContainsFunc(b.Headers, func(h Header) bool { return h.Name == "" }):
		return errors.New("a header needs a name, with no space before the =")
	}
	return nil
}

// String returns the binding in the one spelling that Format uses.
func (b Binding) String() string {
	var terms []string
	if b.Topic != "" {
		terms = append(terms, "topic:"+escape(b.Topic))
	}
	if b.Key != "" {
		terms = append(terms, escape(b.Key))
	}
	if b.Any {
		terms = append(terms, "match:any")
	}
	for _, h := range b.Headers {
		terms = append(terms, escape(h.Name)+"="+escape(h.Value))
	}
	return strings.Join(terms, " ")
}

// Format returns printable text that Parse reads back. It leaves out repeated bindings.
func Format(bindings []Binding) string {
	var items []string
	for _, b := range bindings {
		if item := b.String(); !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return strings.Join(items, ",")
}

func escape(s string) string {
	var out []byte
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if r != utf8.RuneError && unicode.IsPrint(r) && !strings.ContainsRune(" ,=:%", r) {
			out = append(out, s[:size]...)
		} else {
			for _, b := range []byte(s[:size]) {
				out = fmt.Appendf(out, "%%%02X", b)
			}
		}
		s = s[size:]
	}
	return string(out)
}
