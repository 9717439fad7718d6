package batch

import (
	"encoding/binary"
	"iter"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Record is one record of a batch. Its slices are borrowed: they are valid only
// during the call that was handed the record.
type Record struct {
	Offset     int64
	Time       int64  // Unix milliseconds; -1 for none
	Key, Value []byte // nil means null, which differs from empty

	headerCount int
	headers     []byte // the encoded headers, after their count
	encoded     []byte // the whole record, with its length
}

// WithHeader returns r with one more header, for Build.
func (r Record) WithHeader(name string, value []byte) Record {
	r.headers = appendField(appendField(slices.Clip(r.headers), []byte(name)), value)
	r.headerCount++
	return r
}

// bodyBytes is the size that a decoded record's length field gives.
func (r Record) bodyBytes() int {
	size, _ := varint(r.encoded, 0)
	return size
}

// Headers yields each header's name and value.
func (r Record) Headers() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for at := 0; at < len(r.headers); {
			var name, value []byte
			name, at = field(r.headers, at)
			value, at = field(r.headers, at)
			if !yield(name, value) {
				return
			}
		}
	}
}

// Each calls visit for the records in order, until it returns false. For a
// compressed batch it holds a share of the memory that all decompressions
// divide, so visit must not read another batch.
func (b Batch) Each(visit func(Record) bool) error {
	records, held, err := b.expand()
	if err != nil {
		return err
	}
	defer held.release()
	c := b.cursor(records)
	var r Record
	for c.next(&r) {
		if !visit(r) {
			return nil
		}
	}
	return c.err()
}

// cursor walks uncompressed records and checks their framing.
type cursor struct {
	batch      Batch
	rest       []byte
	read       int32
	baseOffset int64
	baseTime   int64
	appendTime bool
}

func (b Batch) cursor(records []byte) cursor {
	return cursor{batch: b, rest: records, baseOffset: b.BaseOffset(), baseTime: b.int64(baseTimeAt), appendTime: b.HasAppendTime()}
}

// next decodes one record into r. It returns false at the end and at a
// malformed record, which err then tells apart.
func (c *cursor) next(r *Record) bool {
	size, at := varint(c.rest, 0)
	if size < 1 || size > len(c.rest)-at {
		return false
	}
	encoded := c.rest[:at+size]
	at++ // a record's attributes are unused

	timeDelta, n := binary.Varint(encoded[at:])
	if n <= 0 {
		return false
	}
	offsetDelta, at := varint(encoded, at+n)
	r.Key, at = field(encoded, at)
	r.Value, at = field(encoded, at)
	headers, at := varint(encoded, at)
	if headers < 0 || at > len(encoded) {
		return false
	}
	r.headerCount, r.headers = headers, encoded[at:]
	for range headers {
		var name []byte
		if name, at = field(encoded, at); name == nil {
			return false
		}
		_, at = field(encoded, at)
	}
	if at != len(encoded) {
		return false
	}

	r.encoded, r.Offset, r.Time = encoded, c.baseOffset+int64(offsetDelta), c.baseTime+timeDelta
	if c.appendTime {
		r.Time = c.batch.MaxTime()
	}
	c.rest = c.rest[len(encoded):]
	c.read++
	return true
}

// err reports why next returned false.
func (c *cursor) err() error {
	if len(c.rest) > 0 {
		return kafkaerr.New(kerr.InvalidRecord, "record %d of the batch is malformed", c.read)
	}
	if c.read != c.batch.Count() {
		return kafkaerr.New(kerr.InvalidRecord, "the batch claims %d records but holds %d", c.batch.Count(), c.read)
	}
	return nil
}

// malformed is the position that varint and field return on failure. It lies
// past any input, so later reads fail too and one check at the end suffices.
const malformed = math.MaxInt32

// varint reads a zigzag integer of 32 bits, and returns the position after it.
func varint(data []byte, at int) (value, next int) {
	var raw uint64
	for shift := 0; shift < 35 && at < len(data); shift += 7 {
		b := data[at]
		at++
		raw |= uint64(b&0x7f) << shift
		if b < 0x80 && raw <= math.MaxUint32 {
			return int(raw>>1) ^ -int(raw&1), at
		}
	}
	return 0, malformed
}

// field reads nullable bytes, and returns the position after them.
func field(data []byte, at int) (value []byte, next int) {
	size, at := varint(data, at)
	if size == -1 {
		return nil, at
	}
	if size < 0 || size > len(data)-at {
		return nil, malformed
	}
	return data[at : at+size : at+size], at + size
}
