// Package codec writes and reads the binary form of stored state. Integers and
// lengths are zigzag varints, and a byte string follows its length.
package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrMalformed means that data is cut short, has bytes left over, or holds a value out of range.
var ErrMalformed = errors.New("it is malformed")

// CheckVersion refuses data of any format version but the one that this build reads.
func CheckVersion(found, known int64) error {
	if found != known {
		return fmt.Errorf("it has version %d, and this build reads version %d", found, known)
	}
	return nil
}

// Append appends each value as a varint.
func Append(dst []byte, values ...int64) []byte {
	for _, v := range values {
		dst = binary.AppendVarint(dst, v)
	}
	return dst
}

// AppendBytes appends the length of value, and then value.
func AppendBytes[T ~[]byte | ~string](dst []byte, value T) []byte {
	return append(Append(dst, int64(len(value))), value...)
}

// AppendNullableBytes is AppendBytes, except that nil has the length -1.
func AppendNullableBytes(dst, value []byte) []byte {
	if value == nil {
		return Append(dst, -1)
	}
	return AppendBytes(dst, value)
}

// Reader reads what the Append functions wrote. After its first failure it returns
// only zero values, so a caller reads all its fields and then checks Finish once.
// The slices that it returns point into the data.
type Reader struct {
	rest []byte
	err  error
}

// NewReader returns a Reader at the start of data.
func NewReader(data []byte) *Reader { return &Reader{rest: data} }

// Int reads one varint.
func (r *Reader) Int() int64 {
	v, n := binary.Varint(r.rest)
	if !r.Require(n > 0) {
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// Version reads one varint, and fails unless CheckVersion accepts it.
func (r *Reader) Version(known int64) {
	if found := r.Int(); r.err == nil {
		r.err = CheckVersion(found, known)
	}
}

// Count reads the length of a list whose items take at least one byte each. It never
// exceeds the bytes that remain, so it is safe to allocate that many items.
func (r *Reader) Count() int { return r.bounded(r.Int()) }

// CountBetween is Count for a list that must have from least to most items.
func (r *Reader) CountBetween(least, most int) int {
	if n := r.Count(); r.Require(least <= n && n <= most) {
		return n
	}
	return 0
}

// Bytes reads what AppendBytes wrote.
func (r *Reader) Bytes() []byte { return r.take(r.Count()) }

// NullableBytes reads what AppendNullableBytes wrote.
func (r *Reader) NullableBytes() []byte {
	if n := r.Int(); n != -1 {
		return r.take(r.bounded(n))
	}
	return nil
}

// Fill copies a field of fixed size, which is stored without a length, into dst.
func (r *Reader) Fill(dst []byte) { copy(dst, r.take(r.bounded(int64(len(dst))))) }

// Rest reads all the bytes that remain.
func (r *Reader) Rest() []byte { return r.take(len(r.rest)) }

// Require fails the Reader with ErrMalformed unless valid is true. It reports whether
// the Reader is still free of failures.
func (r *Reader) Require(valid bool) bool {
	if !valid && r.err == nil {
		r.err = ErrMalformed
	}
	return r.err == nil
}

// Err returns the first failure so far.
func (r *Reader) Err() error { return r.err }

// Finish returns the first failure, or ErrMalformed if any bytes were not read.
func (r *Reader) Finish() error {
	r.Require(len(r.rest) == 0)
	return r.err
}

func (r *Reader) bounded(n int64) int {
	if !r.Require(0 <= n && n <= int64(len(r.rest))) {
		return 0
	}
	return int(n)
}

func (r *Reader) take(n int) (taken []byte) {
	if r.err == nil {
		taken, r.rest = r.rest[:n:n], r.rest[n:]
	}
	return taken
}
