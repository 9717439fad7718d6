package log

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/raftwood/raftwood/internal/base/formats"
)

// MaxEntryBytes is the greatest length of an entry's Data.
const MaxEntryBytes = 65 << 20

// Entry is one element of a log.
type Entry struct {
	Index, Term uint64
	// Kind is the caller's to define.
	Kind uint8
	// Offset is the first offset that the entry takes. With Count 0, it is the next offset.
	Offset int64
	// Count is the number of offsets that the entry takes. It may be 0.
	Count int32
	// Time is the greatest record timestamp in Unix milliseconds, or -1 for none.
	Time int64
	// AppendedAt is the writer's clock in Unix nanoseconds. It should never decrease along a log.
	AppendedAt int64
	// Sum is Checksum(Data). It is set by whoever makes the entry, stored as
	// given and checked by whoever reads it, so it covers the data's whole journey.
	Sum  uint32
	Data []byte
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum returns the CRC-32C of data.
func Checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

const (
	formatVersion = formats.Log
	headerBytes   = 60

	flagRewritten = 1 << 0
)

var (
	le = binary.LittleEndian

	errUnknownVersion = errors.New("unknown format version")
)

func unknownVersion(path string, version uint32) error {
	return fmt.Errorf("%s: %w %d: this build reads version %d", path, errUnknownVersion, version, formatVersion)
}

// storedEntry is an entry with what only the log knows about it.
type storedEntry struct {
	Entry
	rewritten bool
}

// placedChecksum covers b and the place where it belongs, so that good bytes in
// the wrong place are as bad as wrong bytes.
func placedChecksum(seed uint32, position int64, b []byte) uint32 {
	return crc32.Update(seed+uint32(position), castagnoli, b)
}

// appendPlaced appends an index point or a mark that belongs at position: a checksum, the format
// version, and the fields of value.
func appendPlaced(buf []byte, seed uint32, position int64, value any) []byte {
	start := len(buf)
	buf = le.AppendUint32(le.AppendUint32(buf, 0), formatVersion)
	buf, _ = binary.Append(buf, le, value) // fails only for types that have no fixed size
	le.PutUint32(buf[start:], placedChecksum(seed, position, buf[start+4:]))
	return buf
}

func appendHeader(buf []byte, e *Entry, rewritten bool, seed uint32, position int64) []byte {
	var flags byte
	if rewritten {
		flags = flagRewritten
	}
	start := len(buf)
	buf = append(buf, 0, 0, 0, 0, formatVersion, e.Kind, flags, 0)
	buf = le.AppendUint32(buf, uint32(len(e.Data)))
	buf = le.AppendUint32(buf, e.Sum)
	buf = le.AppendUint64(buf, e.Index)
	buf = le.AppendUint64(buf, e.Term)
	buf = le.AppendUint64(buf, uint64(e.Offset))
	buf = le.AppendUint64(buf, uint64(e.Time))
	buf = le.AppendUint64(buf, uint64(e.AppendedAt))
	buf = le.AppendUint32(buf, uint32(e.Count))
	le.PutUint32(buf[start:], placedChecksum(seed, position, buf[start+4:]))
	return buf
}

// headerVersion returns the header's format version, or 0 if its checksum is wrong.
func headerVersion(header []byte, seed uint32, position int64) byte {
	if le.Uint32(header) != placedChecksum(seed, position, header[4:headerBytes]) {
		return 0
	}
	return header[4]
}

// decodeHeader sets all of e but Data, and returns the length of that.
func (e *storedEntry) decodeHeader(header []byte) int64 {
	_ = header[headerBytes-1]
	e.Kind = header[5]
	e.rewritten = header[6]&flagRewritten != 0
	e.Sum = le.Uint32(header[12:])
	e.Index = le.Uint64(header[16:])
	e.Term = le.Uint64(header[24:])
	e.Offset = int64(le.Uint64(header[32:]))
	e.Time = int64(le.Uint64(header[40:]))
	e.AppendedAt = int64(le.Uint64(header[48:]))
	e.Count = int32(le.Uint32(header[56:]))
	return int64(le.Uint32(header[8:]))
}

func (e *Entry) storedBytes() int64 { return headerBytes + int64(len(e.Data)) }

func (e *Entry) nextOffset() int64 { return e.Offset + int64(e.Count) }

// check says why e cannot follow a log that ends at nextIndex and nextOffset, if so.
func (e *Entry) check(nextIndex uint64, nextOffset int64) error {
	switch {
	case e.Index < nextIndex:
		return fmt.Errorf("entry %d is below the next index, %d", e.Index, nextIndex)
	case e.Offset < nextOffset:
		return fmt.Errorf("entry %d has offset %d, below the next offset, %d", e.Index, e.Offset, nextOffset)
	case e.Count < 0:
		return fmt.Errorf("entry %d has a negative count, %d", e.Index, e.Count)
	case e.Index == math.MaxUint64 || e.nextOffset() < e.Offset:
		return fmt.Errorf("entry %d at offset %d overflows the index or the offset", e.Index, e.Offset)
	case len(e.Data) > MaxEntryBytes:
		return fmt.Errorf("entry %d has %d bytes, over the limit of %d", e.Index, len(e.Data), MaxEntryBytes)
	}
	return nil
}
