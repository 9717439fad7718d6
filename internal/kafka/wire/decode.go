package wire

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// kmsg checks every length against the bytes that remain, so it never spins.
// But two bytes can stand for a struct, and three for a map of unknown tags: a
// crafted request decodes to about a hundred times its size. Real ones stay
// under twenty.
const (
	maxExpansion = 32
	// tagBytes is the cost of a map with one unknown tag.
	tagBytes = 320

	// Requests above smallDecodeBytes are decoded together only up to maxDecodingBytes,
	// which bounds the memory that crafted ones take before they are measured.
	smallDecodeBytes = 4 << 10
	maxDecodingBytes = maxRequestBytes
)

var errMalformed = errors.New("the request is malformed")

func maxDecodedBytes(frameBytes int) int { return 4<<10 + maxExpansion*frameBytes }

// decodeCopy is decode on a copy of body, once the server has room for it.
func (c *conn) decodeCopy(req kmsg.Request, body []byte, limit int) (int, error) {
	// A request that is larger still has been surveyed, and its account has paid for all of it.
	if size := int64(len(body)); size > smallDecodeBytes && size <= maxDecodingBytes {
		if err := c.server.decoding.Acquire(c.ctx, size); err != nil {
			return 0, err
		}
		defer c.server.decoding.Release(size)
	}
	return decode(req, bytes.Clone(body), limit)
}

// decode fills req from body, and returns the memory that it then takes.
func decode(req kmsg.Request, body []byte, limit int) (int, error) {
	if err := req.ReadFrom(body); err != nil {
		return 0, errMalformed
	}
	size := footprint(reflect.ValueOf(req))
	if size > limit {
		return 0, fmt.Errorf("%d bytes decode to %d, over the limit of %d", len(body), size, limit)
	}
	return size, nil
}

// footprint returns the heap that a decoded value points to.
func footprint(v reflect.Value) int {
	size := 0
	switch v.Kind() {
	case reflect.String:
		size = v.Len()
	case reflect.Map:
		size = v.Len() * tagBytes
	case reflect.Pointer:
		if !v.IsNil() {
			size = int(v.Type().Elem().Size()) + footprint(v.Elem())
		}
	case reflect.Struct:
		for i := range v.NumField() {
			size += footprint(v.Field(i))
		}
	case reflect.Slice:
		element := v.Type().Elem()
		size = v.Len() * int(element.Size())
		if element.Kind() > reflect.Complex128 { // numbers point to nothing
			for i := range v.Len() {
				size += footprint(v.Index(i))
			}
		}
	}
	return size
}

// skipTags passes over a set of tagged fields and returns their number.
func skipTags(r *kbin.Reader) int {
	skipped := 0
	for left := r.Uvarint(); left > 0 && r.Ok(); left-- {
		r.Uvarint()
		r.Span(int(r.Uvarint()))
		skipped++
	}
	return skipped
}
