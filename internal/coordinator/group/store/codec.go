package store

import (
	"bytes"
	"fmt"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
)

const recordVersion = formats.GroupRecord

// Encode returns a record as it is stored: a byte for the format version, a
// byte for its type, then its fields. Integers and lengths are zigzag varints.
func Encode(r Record) []byte {
	c := coder{buf: append(make([]byte, 0, 128), recordVersion, byte(r.kind()))}
	r.fields(&c)
	return c.buf
}

func decode(data []byte) (Record, error) {
	if len(data) < 2 {
		return nil, fmt.Errorf("group record: %w", codec.ErrMalformed)
	}
	if data[0] != recordVersion {
		return nil, fmt.Errorf("group record has format version %d, and this broker reads version %d", data[0], recordVersion)
	}
	create, known := newRecord[kind(data[1])]
	if !known {
		return nil, fmt.Errorf("group record has type %d, which this broker does not know", data[1])
	}
	r := create()
	if err := read(data[2:], r.fields); err != nil {
		return nil, fmt.Errorf("group record of type %d: %w", data[1], err)
	}
	if save, ok := r.(*SaveChange); ok && save.Change.Kind != managed.Consumer && save.Change.Kind != managed.Share {
		return nil, fmt.Errorf("group record is for a %q group, which this broker does not know", save.Change.Kind)
	}
	return r, nil
}

// coder appends fields to buf, or if from is set fills them from it. One list
// of fields thus serves both directions, which therefore cannot disagree.
type coder struct {
	buf  []byte
	from *codec.Reader
}

func read(data []byte, fields func(*coder)) error {
	c := coder{from: codec.NewReader(data)}
	fields(&c)
	return c.from.Finish()
}

func integer[T ~int32 | ~int64 | ~uint64](c *coder, v *T) {
	if c.from != nil {
		*v = T(c.from.Int())
	} else {
		c.buf = codec.Append(c.buf, int64(*v))
	}
}

// list grows as items are read, so a wrong count allocates nothing.
func list[T any](c *coder, items *[]T, fields func(*T)) {
	count := int64(len(*items))
	integer(c, &count)
	for i := range count {
		if c.from != nil {
			if c.from.Err() != nil {
				return
			}
			*items = append(*items, *new(T))
		}
		fields(&(*items)[i])
	}
}

func (c *coder) bool(v *bool) {
	var stored [1]byte
	if *v {
		stored[0] = 1
	}
	if c.fixed(stored[:]); c.from != nil {
		*v = stored[0] != 0
	}
}

func (c *coder) string(v *string) {
	if c.from != nil {
		*v = string(c.from.Bytes())
	} else {
		c.buf = codec.AppendBytes(c.buf, *v)
	}
}

func (c *coder) bytes(v *[]byte) {
	if c.from != nil {
		*v = bytes.Clone(c.from.NullableBytes())
	} else {
		c.buf = codec.AppendNullableBytes(c.buf, *v)
	}
}

func (c *coder) fixed(v []byte) {
	if c.from != nil {
		c.from.Fill(v)
	} else {
		c.buf = append(c.buf, v...)
	}
}
