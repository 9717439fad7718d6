package recordjson

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// arenaBytes is how much memory is taken at a time for the records' bytes.
const arenaBytes = 32 << 10

// Decoder reads records: objects one after another, or in arrays. Only "value" is
// required. It refuses what it could not store exactly, such as a string that is not
// UTF-8, and any field that it does not know.
type Decoder struct {
	// More, if set, is offered each unknown field, with its value as JSON, which it must
	// not keep. It reports whether it knows the field.
	More func(name string, value []byte) (known bool, err error)

	in             *jsontext.Decoder
	name, unquoted []byte
	arena          []byte
}

// NewDecoder reads from r. A *bytes.Buffer is read without a copy.
func NewDecoder(r io.Reader) *Decoder { return &Decoder{in: jsontext.NewDecoder(r)} }

// Next returns the next record, which the caller owns, or io.EOF. A partition or offset
// that is not given is -1, and such a time is zero. Headers may also be an object of
// names and values. After an error the Decoder is of no further use.
func (d *Decoder) Next() (Record, error) {
	for {
		token, err := d.in.ReadToken()
		switch kind := token.Kind(); {
		case err != nil:
			return Record{}, explain(err)
		case kind == '{':
			r, err := d.record()
			return r, explain(err)
		case kind != ']' && (kind != '[' || d.in.StackDepth() > 1):
			return Record{}, errors.New(`expected an object such as {"key": "k", "value": "v"}`)
		}
	}
}

func explain(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("malformed JSON at byte %d: %w", syntax.ByteOffset, syntax.Err)
	}
	return err
}

func (d *Decoder) record() (Record, error) {
	r, hasValue := Record{Partition: -1, Offset: -1}, false
	err := d.fields(func(name []byte) (err error) {
		var text []byte
		switch string(name) {
		case "value":
			r.Value, err = d.bytes()
			hasValue = true
			return about("value", err)
		case "key":
			r.Key, err = d.bytes()
			return about("key", err)
		case "headers":
			r.Headers, err = d.headers()
			return about("headers", err)
		case "topic":
			text, err = d.bytes()
			r.Topic = string(text)
			return about("topic", err)
		case "partition":
			n, err := d.number(math.MaxInt32)
			r.Partition = int32(n)
			return about("partition", err)
		case "offset":
			r.Offset, err = d.number(math.MaxInt64)
			return about("offset", err)
		case "time":
			if text, err = d.bytes(); err == nil && text != nil {
				r.Time, err = time.Parse(time.RFC3339, strings.Replace(string(text), " ", "T", 1)) // RFC 3339 allows the space
			}
			if err != nil {
				return errors.New(`"time": expected a time such as "2026-01-31T09:00:00Z"`)
			}
			return nil
		}
		return d.other(string(name))
	})
	if err == nil && !hasValue {
		err = errors.New(`it has no "value", which may be null`)
	}
	return r, err
}

func about(field string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%.100q: %w", field, err)
}

func (d *Decoder) other(name string) error {
	value, err := d.in.ReadValue()
	known := false
	if err == nil && d.More != nil {
		known, err = d.More(name, value)
	}
	if err == nil && !known {
		err = errors.New("a record has no such field")
	}
	return about(name, err)
}

// fields visits the rest of an object. A name is valid until its value is read.
func (d *Decoder) fields(readValue func(name []byte) error) error {
	for d.in.PeekKind() != '}' {
		quoted, err := d.in.ReadValue()
		if err == nil {
			d.name, err = jsontext.AppendUnquote(d.name[:0], quoted)
		}
		if err == nil {
			err = readValue(d.name)
		}
		if err != nil {
			return err
		}
	}
	_, err := d.in.ReadToken()
	return err
}

func (d *Decoder) number(most int64) (int64, error) {
	value, err := d.in.ReadValue()
	if err != nil || value.Kind() == 'n' {
		return -1, err
	}
	n, err := strconv.ParseInt(string(value), 10, 64)
	if err != nil || n < 0 || n > most {
		return -1, fmt.Errorf("expected a whole number from 0 to %d", most)
	}
	return n, nil
}

var errNotBytes = errors.New(`expected a string, null or {"base64": "..."}; to store JSON, put its text in a string`)

func (d *Decoder) bytes() (b []byte, err error) {
	if d.in.PeekKind() != '{' {
		if b, err = d.text(); b == nil || err != nil {
			return nil, err
		}
		return d.keep(append(d.room(len(b)), b...)), nil
	}
	if _, err = d.in.ReadToken(); err != nil {
		return nil, err
	}
	err = d.fields(func(name []byte) (err error) {
		if string(name) != "base64" {
			return errNotBytes
		}
		encoded, err := d.text()
		if encoded != nil && err == nil {
			b, err = base64.StdEncoding.AppendDecode(d.room(len(encoded)), encoded)
		}
		return err
	})
	if err == nil && b == nil {
		err = errNotBytes
	}
	return d.keep(b), err
}

// room returns an empty slice of the arena, with at least size bytes of capacity.
func (d *Decoder) room(size int) []byte {
	if d.arena == nil || cap(d.arena) < size {
		d.arena = make([]byte, 0, max(size, arenaBytes))
	}
	return d.arena
}

// keep takes b, which is nil or was appended to what room returned, out of the arena.
func (d *Decoder) keep(b []byte) []byte {
	if b != nil {
		d.arena = b[len(b):]
	}
	return slices.Clip(b)
}

// text reads a string or null. The result is valid until the next read.
func (d *Decoder) text() ([]byte, error) {
	quoted, err := d.in.ReadValue()
	switch {
	case err != nil || quoted.Kind() == 'n':
		return nil, err
	case quoted.Kind() != '"':
		return nil, errNotBytes
	case bytes.IndexByte(quoted, '\\') < 0: // ReadValue has checked the rest
		return quoted[1 : len(quoted)-1], nil
	}
	d.unquoted, err = jsontext.AppendUnquote(d.unquoted[:0], quoted)
	return d.unquoted, err
}

var errNotHeaders = errors.New(`expected [{"key": "name", "value": "v"}] or {"name": "v"}`)

func (d *Decoder) headers() (headers []Header, err error) {
	token, err := d.in.ReadToken()
	switch kind := token.Kind(); {
	case err != nil || kind == 'n':
		return nil, err
	case kind == '{':
		err = d.fields(func(name []byte) (err error) {
			h := Header{Key: string(name)}
			h.Value, err = d.bytes()
			headers = append(headers, h)
			return about(h.Key, err)
		})
		return headers, err
	case kind != '[':
		return nil, errNotHeaders
	}
	for {
		if token, err = d.in.ReadToken(); err != nil || token.Kind() == ']' {
			return headers, err
		} else if token.Kind() != '{' {
			return nil, errNotHeaders
		}
		var key, value []byte
		err = d.fields(func(name []byte) (err error) {
			switch string(name) {
			case "key":
				key, err = d.bytes()
			case "value":
				value, err = d.bytes()
			default:
				err = errNotHeaders
			}
			return err
		})
		if err == nil && key == nil {
			err = errNotHeaders
		}
		if err != nil {
			return nil, err
		}
		headers = append(headers, Header{string(key), value})
	}
}
