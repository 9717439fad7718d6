// Package inspect holds what package admin shares with the command line and the
// gateways, and does not export: lookups in kadm's types, the wording of a
// broker's refusal, and the forms in which users type and read values.
package inspect

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Known returns nil for the negative numbers by which Kafka's protocol says "none".
func Known[N int32 | int64](n N) *N {
	if n < 0 {
		return nil
	}
	return &n
}

// Binary is the JSON form of bytes that are not UTF-8.
type Binary struct {
	Base64 []byte `json:"base64"`
}

// Lossless returns a value for JSON from which b can be recovered exactly: null,
// a string or a Binary.
func Lossless(b []byte) any {
	switch {
	case b == nil:
		return nil
	case utf8.Valid(b):
		return string(b)
	}
	return Binary{b}
}

// JSON is json.Marshal for a MarshalJSON method. It leaves the escaping of HTML to the outer encoder.
func JSON(value any) ([]byte, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return []byte(text.String()), err
}

// DueText keeps the milliseconds, by which delayed records are ordered. It is empty for the zero time.
func DueText(due time.Time) string {
	if due.IsZero() {
		return ""
	}
	return due.UTC().Format("2006-01-02T15:04:05.000Z07:00")
}

// Printable returns s itself if it is UTF-8 without control characters, and otherwise s
// in quotes with Go's escapes.
func Printable(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return s
	}
	return strconv.QuoteToGraphic(s)
}
