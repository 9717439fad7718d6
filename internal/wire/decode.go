package wire

import (
	"errors"
	"fmt"
	"reflect"
	"sync"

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

	// produceEntryBytes covers a topic, partition or tag of a produce request,
	// with its part of the handler's state and of the response.
	produceEntryBytes  = 512
	maxProduceOverhead = 16 << 20

	// Larger requests are decoded one at a time, which bounds the memory that
	// crafted ones take before they are measured.
	concurrentDecodeBytes = 4 << 10
)

var (
	errMalformed = errors.New("the request is malformed")
	largeDecode  sync.Mutex
)

func maxDecodedBytes(frameBytes int) int { return 4<<10 + maxExpansion*frameBytes }

// decode fills req from body, and returns the memory that it then takes.
func decode(req kmsg.Request, body []byte, limit int) (int, error) {
	if len(body) > concurrentDecodeBytes {
		largeDecode.Lock()
		defer largeDecode.Unlock()
	}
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

// produceOverhead returns the memory that serving a produce request takes
// beside its frame. The frame may be too large to decode first and measure
// afterwards, so this walks it without allocating.
func produceOverhead(req *kmsg.ProduceRequest, body []byte) (int, error) {
	r := kbin.Reader{Src: body}
	flexible := req.IsFlexible()
	// length reads the length of a string (short) or of an array or bytes; null is 0.
	length := func(short bool) int {
		switch {
		case flexible:
			return max(int(r.Uvarint())-1, 0)
		case short:
			return max(int(r.Int16()), 0)
		default:
			return max(int(r.Int32()), 0)
		}
	}
	overhead := 0
	endEntry := func() {
		overhead += produceEntryBytes
		if flexible {
			overhead += skipTags(&r) * produceEntryBytes
		}
	}
	more := func(left int) bool { return left > 0 && r.Ok() && overhead <= maxProduceOverhead }

	if req.Version >= 3 {
		overhead += len(r.Span(length(true))) // transactional id
	}
	r.Span(2 + 4) // acks and timeout
	for topics := length(false); more(topics); topics-- {
		overhead += 2 * len(r.Span(length(true))) // the name is decoded, and sent back
		for partitions := length(false); more(partitions); partitions-- {
			r.Int32()
			r.Span(length(false))
			endEntry()
		}
		endEntry()
	}
	endEntry()
	switch {
	case overhead > maxProduceOverhead:
		return 0, fmt.Errorf("the request names more than about %d topics and partitions", maxProduceOverhead/produceEntryBytes)
	case !r.Ok():
		return 0, errMalformed
	}
	return overhead, nil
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
