package store

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
)

const recordVersion = formats.GroupRecord

// Encode returns a record as it is stored: a byte for the format version, a
// byte for its type, then its fields. Integers and lengths are zigzag varints.
func Encode(r Record) []byte {
	c := codec{buf: append(make([]byte, 0, 128), recordVersion, byte(r.kind()))}
	r.fields(&c)
	return c.buf
}

func decode(data []byte) (Record, error) {
	if len(data) < 2 {
		return nil, fmt.Errorf("group record: %w", errMalformed)
	}
	if data[0] != recordVersion {
		return nil, fmt.Errorf("group record has format version %d, and this broker reads version %d", data[0], recordVersion)
	}
	r := newRecord(kind(data[1]))
	if r == nil {
		return nil, fmt.Errorf("group record has type %d, which this broker does not know", data[1])
	}
	if err := read(data[2:], r.fields); err != nil {
		return nil, fmt.Errorf("group record of type %d: %w", data[1], err)
	}
	if save, ok := r.(*SaveChange); ok && save.Change.Kind != managed.Consumer && save.Change.Kind != managed.Share {
		return nil, fmt.Errorf("group record is for a %q group, which this broker does not know", save.Change.Kind)
	}
	return r, nil
}

var errMalformed = errors.New("its length does not match its contents")

// codec appends fields to buf, or if from is set fills them from it. One list
// of fields thus serves both directions, which therefore cannot disagree.
type codec struct {
	buf  []byte
	from *kbin.Reader
}

func read(data []byte, fields func(*codec)) error {
	c := codec{from: &kbin.Reader{Src: data}}
	fields(&c)
	if !c.from.Ok() || len(c.from.Src) > 0 {
		return errMalformed
	}
	return nil
}

func integer[T ~int32 | ~int64 | ~uint64](c *codec, v *T) {
	if c.from != nil {
		*v = T(c.from.Varlong())
	} else {
		c.buf = kbin.AppendVarlong(c.buf, int64(*v))
	}
}

// list grows as items are read, so a wrong count allocates nothing.
func list[T any](c *codec, items *[]T, fields func(*T)) {
	count := int64(len(*items))
	integer(c, &count)
	for i := range count {
		if c.from != nil {
			if !c.from.Ok() {
				return
			}
			*items = append(*items, *new(T))
		}
		fields(&(*items)[i])
	}
}

func (c *codec) bool(v *bool) {
	if c.from != nil {
		*v = c.from.Bool()
	} else {
		c.buf = kbin.AppendBool(c.buf, *v)
	}
}

func (c *codec) string(v *string) {
	if c.from != nil {
		*v = c.from.VarintString()
	} else {
		c.buf = kbin.AppendVarintString(c.buf, *v)
	}
}

func (c *codec) bytes(v *[]byte) {
	if c.from != nil {
		*v = bytes.Clone(c.from.VarintBytes())
	} else {
		c.buf = kbin.AppendVarintBytes(c.buf, *v)
	}
}

func (c *codec) uuid(v *[16]byte) {
	if c.from != nil {
		*v = c.from.Uuid()
	} else {
		c.buf = kbin.AppendUuid(c.buf, *v)
	}
}
