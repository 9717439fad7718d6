package kafka

import (
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/bench/internal/load"
)

// The layout of a record batch, format 2.
const (
	lengthEnd    = 12
	checksumAt   = 17
	checksumEnd  = 21
	headerBytes  = 61
	recordFrame  = 20 // the most that a record without headers adds to its value and short key
	noKey        = -1
	codecMask    = 0x07
	controlBatch = 0x20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A batch is bursts for one partition, encoded as they come.
type batch struct {
	bytes  []byte
	bursts []*load.Burst
	count  int32
	sealed bool
}

func (b *batch) reset() {
	*b = batch{bytes: slices.Grow(b.bytes[:0], headerBytes)[:headerBytes], bursts: b.bursts[:0]}
}

// add encodes a burst's records, whose values are made in place.
func (b *batch) add(burst *load.Burst, keySize, size int) {
	out := slices.Grow(b.bytes, burst.Count*(keySize+size+recordFrame))
	for i := range burst.Count {
		var room [2 * recordFrame]byte
		head := append(room[:0], 0, 0) // no attributes, and the batch's time
		head = binary.AppendVarint(head, int64(b.count)+int64(i))
		head = burst.AppendKey(binary.AppendVarint(head, int64(cmp.Or(keySize, noKey))), i)
		head = binary.AppendVarint(head, int64(size))
		out = append(binary.AppendVarint(out, int64(len(head)+size+1)), head...)
		burst.Fill(i, out[len(out):len(out)+size])
		out = append(out[:len(out)+size], 0) // no headers
	}
	b.bytes, b.bursts, b.count = out, append(b.bursts, burst), b.count+int32(burst.Count)
}

// seal writes the header.
func (b *batch) seal(producerID int64, epoch int16, sequence int32) {
	ms := b.bursts[0].Time.UnixMilli()
	header := kmsg.RecordBatch{
		Length: int32(len(b.bytes) - lengthEnd), PartitionLeaderEpoch: -1, Magic: 2, LastOffsetDelta: b.count - 1,
		FirstTimestamp: ms, MaxTimestamp: ms, ProducerID: producerID, ProducerEpoch: epoch, FirstSequence: sequence, NumRecords: b.count,
	}
	header.AppendTo(b.bytes[:0])
	b.sealed = true
	binary.BigEndian.PutUint32(b.bytes[checksumAt:], crc32.Checksum(b.bytes[checksumEnd:], castagnoli))
}

func (b *batch) answer(err error) {
	for _, burst := range b.bursts {
		burst.Answer(burst.Count, err)
	}
}

var errMalformed = errors.New("a fetched batch is malformed")

// eachRecord passes on the records from offset next in fetched batches, of which
// the last may be cut short, and returns the offset after them. It leaves
// checksums alone, since the audit compares every byte of a key and value.
func eachRecord(batches []byte, next int64, take func(key, value []byte)) (int64, error) {
	for len(batches) >= headerBytes {
		size := lengthEnd + int(binary.BigEndian.Uint32(batches[lengthEnd-4:]))
		if size > len(batches) {
			break
		}
		var b kmsg.RecordBatch
		if b.ReadFrom(batches[:size]) != nil {
			return next, errMalformed
		}
		if b.Attributes&codecMask != 0 {
			return next, errors.New("the broker compressed a batch: use the kgo client")
		}
		for records := b.Records; len(records) > 0 && b.Attributes&controlBatch == 0; {
			var record, value []byte
			if record, records = field(records); len(record) == 0 {
				return next, errMalformed
			}
			_, record = varint(record[1:]) // the time
			delta, record := varint(record)
			key, record := field(record)
			if value, _ = field(record); b.FirstOffset+delta >= next {
				take(key, value)
			}
		}
		next, batches = max(next, b.FirstOffset+int64(b.LastOffsetDelta)+1), batches[size:]
	}
	return next, nil
}

// varint and field return nothing, and no rest, for bad input.
func varint(in []byte) (value int64, rest []byte) {
	value, n := binary.Varint(in)
	if n <= 0 {
		return 0, nil
	}
	return value, in[n:]
}

func field(in []byte) (value, rest []byte) {
	size, in := varint(in)
	if size > int64(len(in)) {
		return nil, nil
	}
	return in[:max(size, 0)], in[max(size, 0):]
}
