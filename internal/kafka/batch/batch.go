// Package batch reads, checks, builds and filters Kafka record batches of
// format 2. Its errors carry the Kafka error code that a producer should get.
package batch

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Positions of the header's fields. The checksum covers everything from the
// attributes on.
const (
	baseOffsetAt      = 0
	lengthAt          = 8
	leaderEpochAt     = 12
	magicAt           = 16
	checksumAt        = 17
	attributesAt      = 21
	lastOffsetDeltaAt = 23
	baseTimeAt        = 27
	maxTimeAt         = 35
	producerIDAt      = 43
	producerEpochAt   = 51
	baseSequenceAt    = 53
	countAt           = 57

	// HeaderBytes is the size of a batch without records.
	HeaderBytes = 61
)

const (
	magic = 2

	codecMask        = 0x07
	appendTimeBit    = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Batch is one encoded batch. Its methods need at least HeaderBytes, and what
// they return is unchecked unless the bytes have passed Parse or Validate.
type Batch []byte

// Parse checks that data is exactly one batch with a correct checksum. It does
// not look at the records.
func Parse(data []byte) (Batch, error) {
	if len(data) > magicAt && data[magicAt] != magic {
		return nil, kafkaerr.New(kerr.InvalidRecord, "the batch has record format %d, and only format 2 is accepted", data[magicAt])
	}
	if len(data) < HeaderBytes {
		return nil, kafkaerr.New(kerr.CorruptMessage, "the batch has %d bytes, fewer than a header's %d", len(data), HeaderBytes)
	}
	b := Batch(data)
	switch size := int64(b.int32(lengthAt)) + leaderEpochAt; {
	case size < HeaderBytes || size > int64(len(b)):
		return nil, kafkaerr.New(kerr.CorruptMessage, "the batch claims %d bytes but has %d", size, len(b))
	case size < int64(len(b)):
		return nil, kafkaerr.New(kerr.InvalidRecord, "%d bytes follow the batch, and a partition takes one batch per request", int64(len(b))-size)
	}
	if stored, computed := uint32(b.int32(checksumAt)), b.checksum(); stored != computed {
		return nil, kafkaerr.New(kerr.CorruptMessage, "the batch has checksum %08x, but its bytes give %08x", stored, computed)
	}
	return b, nil
}

// BaseOffset is the first offset of the batch's range.
func (b Batch) BaseOffset() int64 { return b.int64(baseOffsetAt) }

// LastOffset is the last offset of the range, which compaction never narrows.
func (b Batch) LastOffset() int64 { return b.BaseOffset() + int64(b.int32(lastOffsetDeltaAt)) }

// Count is the number of records present.
func (b Batch) Count() int32 { return b.int32(countAt) }

// LeaderEpoch is the epoch in which the batch was appended.
func (b Batch) LeaderEpoch() int32 { return b.int32(leaderEpochAt) }

// MaxTime is the greatest record timestamp, in Unix milliseconds.
func (b Batch) MaxTime() int64 { return b.int64(maxTimeAt) }

// Codec is the compression of the records.
func (b Batch) Codec() Codec { return Codec(b.flags() & codecMask) }

// HasAppendTime reports whether MaxTime is the broker's, and stands for every
// record's timestamp.
func (b Batch) HasAppendTime() bool { return b.flags()&appendTimeBit != 0 }

// Producer identifies an idempotent producer's batch.
type Producer struct {
	ID       int64 // negative if the producer is not idempotent
	Epoch    int16
	Sequence int32 // of the first record
}

// Producer returns who wrote the batch.
func (b Batch) Producer() Producer {
	return Producer{
		ID:       b.int64(producerIDAt),
		Epoch:    int16(binary.BigEndian.Uint16(b[producerEpochAt:])),
		Sequence: b.int32(baseSequenceAt),
	}
}

// SetProducer replaces who wrote the batch.
func (b Batch) SetProducer(p Producer) {
	b.putProducer(p)
	b.seal()
}

// Stamp sets the base offset and leader epoch, which lie outside the checksum.
func (b Batch) Stamp(offset int64, epoch int32) {
	b.putInt64(baseOffsetAt, offset)
	b.putInt32(leaderEpochAt, epoch)
}

// flags is the low byte of the attributes; the high byte is unused.
func (b Batch) flags() byte         { return b[attributesAt+1] }
func (b Batch) setFlags(flags byte) { b[attributesAt+1] = flags }

func (b Batch) checksum() uint32 { return crc32.Checksum(b[attributesAt:], castagnoli) }

// seal brings the length and checksum up to date.
func (b Batch) seal() {
	b.putInt32(lengthAt, int32(len(b)-leaderEpochAt))
	b.putInt32(checksumAt, int32(b.checksum()))
}

func (b Batch) int32(at int) int32       { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b Batch) int64(at int) int64       { return int64(binary.BigEndian.Uint64(b[at:])) }
func (b Batch) putInt32(at int, v int32) { binary.BigEndian.PutUint32(b[at:], uint32(v)) }
func (b Batch) putInt64(at int, v int64) { binary.BigEndian.PutUint64(b[at:], uint64(v)) }
