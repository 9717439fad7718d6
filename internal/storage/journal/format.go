package journal

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/storage/vfs"
)

const (
	// The header's two copies start the file's first two blocks, and the ring follows.
	blockBytes = 4096
	ringStart  = 2 * blockBytes

	sumBytes          = 4
	recordHeaderBytes = 32
	recordAlignment   = 8
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// header is stored after its checksum.
type header struct {
	Version  uint32
	Sequence uint64 // the greater of the two copies counts
	Capacity int64
	// Head is the position of the oldest record that may be needed. The ring overwrites
	// nothing from there on until a later header is durable.
	Head int64
	// Synced may lag behind the end of the durable records, but never leads it.
	Synced int64
	// Salt is drawn at each Reset, so that no other record passes for a new one. A count
	// would not do: a copy of the file may hold records that came after its header.
	Salt uint32
	// Closed says that no record follows Head.
	Closed bool
}

// encode returns both copies, each in a whole block.
func (h header) encode() []byte {
	blocks := make([]byte, ringStart)
	n, _ := binary.Encode(blocks[sumBytes:], le, h) // fails only for types that have no fixed size
	le.PutUint32(blocks, crc32.Checksum(blocks[sumBytes:sumBytes+n], castagnoli))
	copy(blocks[blockBytes:], blocks[:blockBytes])
	return blocks
}

// readHeader gives ErrDamaged if neither copy is sound. It reads them one by one, since
// a bad block may give an error.
func readHeader(file vfs.File) (newest header, err error) {
	err = fmt.Errorf("%w: neither copy of its header has a right checksum", ErrDamaged)
	for position := int64(0); position < ringStart; position += blockBytes {
		var h header
		stored := make([]byte, sumBytes+binary.Size(h))
		if _, unreadable := file.ReadAt(stored, position); unreadable != nil && unreadable != io.EOF && err != nil {
			err = unreadable
		}
		if le.Uint32(stored) != crc32.Checksum(stored[sumBytes:], castagnoli) {
			continue
		}
		_, _ = binary.Decode(stored[sumBytes:], le, &h) // it has the size
		if h.Version != formats.Journal {
			return header{}, fmt.Errorf("unknown format version %d: this build reads version %d", h.Version, formats.Journal)
		}
		if h.consistent() && (err != nil || h.Sequence > newest.Sequence) {
			newest, err = h, nil
		}
	}
	return newest, err
}

func (h header) consistent() bool {
	return h.Capacity > 0 && h.Capacity <= maxCapacity && h.Capacity%blockBytes == 0 &&
		h.Head >= 0 && h.Head < 1<<62 && h.Head%recordAlignment == 0 && h.Synced >= h.Head
}

// locate returns where a position is in the file, and how many of the bytes fit before the ring wraps.
func (h header) locate(position int64, bytes int) (at int64, fit int) {
	at = position % h.Capacity
	return ringStart + at, int(min(int64(bytes), h.Capacity-at))
}

// readRing gives zeros for what lies beyond the file's end.
func (h header) readRing(file vfs.File, into []byte, position int64) error {
	for len(into) > 0 {
		at, part := h.locate(position, len(into))
		n, err := file.ReadAt(into[:part], at)
		if err != nil && err != io.EOF {
			return err
		}
		clear(into[n:part])
		into, position = into[part:], position+int64(part)
	}
	return nil
}

// recordHeader is stored after a checksum and the record's length.
type recordHeader struct {
	position int64 // its own, which tells it from the records of other laps
	batch    int64 // where its batch starts; all before that was durable when it was written
	stream   uint64
}

func storedBytes(length int) int64 {
	return (recordHeaderBytes + int64(length) + recordAlignment - 1) &^ (recordAlignment - 1)
}

func appendRecord(to []byte, salt uint32, h recordHeader, record []byte) []byte {
	start := len(to)
	to = le.AppendUint32(to, 0)
	to = le.AppendUint32(to, uint32(len(record)))
	to = le.AppendUint64(to, uint64(h.position))
	to = le.AppendUint64(to, uint64(h.batch))
	to = le.AppendUint64(to, h.stream)
	to = append(to, record...)
	le.PutUint32(to[start:], crc32.Update(salt, castagnoli, to[start+sumBytes:]))
	return append(to, zeros[:start+int(storedBytes(len(record)))-len(to)]...)
}

// decodeRecord reports whether stored begins with a sound record that belongs at position.
func decodeRecord(stored []byte, salt uint32, position int64) (h recordHeader, record []byte, ok bool) {
	if len(stored) < recordHeaderBytes || int64(le.Uint64(stored[8:])) != position {
		return h, nil, false
	}
	end := recordHeaderBytes + int64(le.Uint32(stored[4:]))
	if end > int64(len(stored)) || le.Uint32(stored) != crc32.Update(salt, castagnoli, stored[sumBytes:end]) {
		return h, nil, false
	}
	h = recordHeader{position: position, batch: int64(le.Uint64(stored[16:])), stream: le.Uint64(stored[24:])}
	return h, stored[recordHeaderBytes:end], true
}
