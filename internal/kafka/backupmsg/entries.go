package backupmsg

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

const (
	timeBytes = 8
	// lengthEnd is where a batch's length field ends. It counts the bytes from there on.
	lengthEnd = 12
)

// Entry is a batch as a partition stores it.
type Entry struct {
	AppendedAt int64 // Unix nanoseconds, or 0 if the broker no longer knows
	Batch      batch.Batch
}

// End returns the offset after the entry.
func (e Entry) End() int64 { return e.Batch.LastOffset() + 1 }

// Entries is entries end to end, by offset: each is its AppendedAt in 8 big-endian bytes, and then its
// batch. Requests carry them in this form, and backups store them in it.
type Entries []byte

// Append adds an entry.
func (all Entries) Append(e Entry) Entries {
	return append(binary.BigEndian.AppendUint64(all, uint64(e.AppendedAt)), e.Batch...)
}

// Cut returns the first entry and those after it. The batch has a whole header, and is otherwise unchecked.
func (all Entries) Cut() (first Entry, rest Entries, err error) {
	if len(all) >= timeBytes+batch.HeaderBytes {
		b := all[timeBytes:]
		if size := lengthEnd + int64(binary.BigEndian.Uint32(b[lengthEnd-4:])); batch.HeaderBytes <= size && size <= int64(len(b)) {
			return Entry{int64(binary.BigEndian.Uint64(all)), batch.Batch(b[:size:size])}, b[size:], nil
		}
	}
	return Entry{}, nil, kafkaerr.New(kerr.InvalidRecord, "the last %d bytes are not a whole batch", len(all))
}

// Anchor identifies an entry. Two logs of one partition that share an entry also share all before it,
// unless they were compacted differently.
type Anchor struct {
	Offset     int64  `json:"offset"` // its last, since its first may lie below the log start offset
	AppendedAt int64  `json:"appendedAt"`
	Sum        uint32 `json:"sum"` // CRC-32 of the batch, with its offset and leader epoch
}

// Anchor returns what identifies e.
func (e Entry) Anchor() Anchor {
	return Anchor{e.Batch.LastOffset(), e.AppendedAt, crc32.ChecksumIEEE(e.Batch)}
}

// Matches reports whether both identify the same entry. An unknown time matches any.
func (a Anchor) Matches(b Anchor) bool {
	return a.Offset == b.Offset && a.Sum == b.Sum && (a.AppendedAt == b.AppendedAt || a.AppendedAt == 0 || b.AppendedAt == 0)
}
