// Package admin works out the state of topics, groups, queues and delays as a
// client of the cluster, for the command line and the console to show.
package admin

import (
	"encoding/json"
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

// Name is text that a client chose, and that need not be UTF-8.
type Name string

func (n Name) MarshalJSON() ([]byte, error) { return json.Marshal(Lossless([]byte(n))) }
