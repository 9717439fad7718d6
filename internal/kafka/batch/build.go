package batch

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
)

// Build encodes at least one record as a producer would. It ignores their
// offsets.
func Build(codec Codec, producer Producer, records ...Record) (Batch, error) {
	header := make(Batch, HeaderBytes)
	header.putHeader(producer, int32(len(records)), records[0].Time)

	size := 0
	for _, r := range records {
		size += r.BuiltBytes()
	}
	var body []byte
	encoded, maxTime := make([]byte, 0, size), int64(math.MinInt64)
	for i, r := range records {
		body = append(body[:0], 0)
		body = binary.AppendVarint(body, r.Time-records[0].Time)
		body = binary.AppendVarint(body, int64(i))
		body = appendField(appendField(body, r.Key), r.Value)
		body = append(binary.AppendVarint(body, int64(r.headerCount)), r.headers...)
		encoded = appendField(encoded, body)
		maxTime = max(maxTime, r.Time)
	}
	return assemble(header, Compression{Codec: codec}, encoded, int32(len(records)), maxTime)
}

// putHeader sets the fields that filtering never changes.
func (b Batch) putHeader(producer Producer, offsets int32, baseTime int64) {
	b[magicAt] = magic
	b.Stamp(0, -1)
	b.putInt32(lastOffsetDeltaAt, offsets-1)
	b.putInt64(baseTimeAt, baseTime)
	b.putProducer(producer)
}

func (b Batch) putProducer(producer Producer) {
	b.putInt64(producerIDAt, producer.ID)
	binary.BigEndian.PutUint16(b[producerEpochAt:], uint16(producer.Epoch))
	b.putInt32(baseSequenceAt, producer.Sequence)
}

func appendField(dst, value []byte) []byte {
	if value == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(value))), value...)
}

// Filter returns a batch of the records that keep accepts, or b itself if that
// is all of them. The offset range and producer stay, even if no record does.
// So does the codec, which takes the level of preferred if that has the same one.
// keep is bound as Each's visit is.
func (b Batch) Filter(preferred Compression, keep func(Record) bool) (Batch, error) {
	records, held, err := b.expand()
	if err != nil {
		return nil, err
	}
	defer held.release()

	var (
		kept    []byte // filled only once a record has been dropped
		count   int32
		maxTime = int64(math.MinInt64)
		r       Record
	)
	c := b.cursor(records)
	for c.next(&r) {
		switch {
		case keep(r):
			count++
			maxTime = max(maxTime, r.Time)
			if count < c.read {
				kept = append(kept, r.encoded...)
			}
		case count == c.read-1:
			kept = append(kept, records[:len(records)-len(c.rest)-len(r.encoded)]...)
		}
	}
	switch err := c.err(); {
	case err != nil:
		return nil, err
	case count == b.Count():
		return b, nil
	case count == 0:
		return assemble(b, Compression{}, nil, 0, b.MaxTime())
	}
	if preferred.Codec != b.Codec() {
		preferred = Compression{Codec: b.Codec()}
	}
	return assemble(b, preferred, kept, count, maxTime)
}

// assemble joins a copy of like's header to encoded records.
func assemble(like Batch, c Compression, records []byte, count int32, maxTime int64) (Batch, error) {
	return assembleWithin(math.MaxInt, like, c, records, count, maxTime)
}

// assembleWithin gives errNoRoom rather than a batch of more than limit bytes.
func assembleWithin(limit int, like Batch, c Compression, records []byte, count int32, maxTime int64) (b Batch, err error) {
	if b, err = c.compress(bytes.Clone(like[:HeaderBytes]), records, limit); err != nil {
		return nil, fmt.Errorf("compress records with %s: %w", c.Codec, err)
	}
	b.setFlags(b.flags()&^codecMask | byte(c.Codec))
	b.putInt32(countAt, count)
	b.putInt64(maxTimeAt, maxTime)
	b.seal()
	return b, nil
}
