// Package recordjson is the JSON form of a record, which the command line and the
// HTTP API share. It keeps every byte: a key, a value or a header is null, a string
// if it is UTF-8, and otherwise {"base64": "..."}.
package recordjson

import (
	"encoding/base64"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// TimeLayout is that of a record's time, in UTC.
const TimeLayout = "2006-01-02T15:04:05.000Z07:00"

// Header is the same type as the SDK's.
type Header = struct {
	Key   string
	Value []byte
}

// Record has the fields of consumer.Record, so that either converts to the other.
type Record struct {
	Topic     string
	Partition int32
	Offset    int64
	Key       []byte
	Value     []byte
	Headers   []Header
	Time      time.Time
}

// MarshalJSON is Append.
func (r Record) MarshalJSON() ([]byte, error) { return r.Append(nil), nil }

// Append adds r to dst, as an object on one line.
func (r Record) Append(dst []byte) []byte {
	dst = appendBytes(append(dst, `{"topic":`...), []byte(r.Topic))
	dst = strconv.AppendInt(append(dst, `,"partition":`...), int64(r.Partition), 10)
	dst = strconv.AppendInt(append(dst, `,"offset":`...), r.Offset, 10)
	dst = r.Time.UTC().AppendFormat(append(dst, `,"time":"`...), TimeLayout)
	dst = appendBytes(append(dst, `","key":`...), r.Key)
	dst = appendBytes(append(dst, `,"value":`...), r.Value)
	dst = append(dst, `,"headers":[`...)
	for i, h := range r.Headers {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendBytes(append(dst, `{"key":`...), []byte(h.Key))
		dst = append(appendBytes(append(dst, `,"value":`...), h.Value), '}')
	}
	return append(dst, "]}"...)
}

func appendBytes(dst, b []byte) []byte {
	switch {
	case b == nil:
		return append(dst, "null"...)
	case utf8.Valid(b):
		dst, _ = jsontext.AppendQuote(dst, b) // which fails only for what is not UTF-8
		return dst
	}
	return append(base64.StdEncoding.AppendEncode(append(dst, `{"base64":"`...), b), `"}`...)
}
