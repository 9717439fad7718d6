package remote

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"sort"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/batch"
)

// An object of records is blocks and then an index. A page is only an index. Every byte is checked
// by a sum that the partition's replicated state leads to, so neither damaged bytes nor those of
// another object can pass.

const (
	recordsMagic = "RWTR"
	pageMagic    = "RWTP"

	// maxBlockBytes is the unit of reads, which only a larger batch exceeds.
	maxBlockBytes = 1 << 20
	// batchLengthAt is where a batch has the number of its bytes that follow that field.
	batchLengthAt = 8
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("the store returned damaged bytes")
)

// blockBytes keeps several blocks in an object, however small that is.
func (t *Tier) blockBytes() int { return min(maxBlockBytes, max(1, t.cfg.ObjectBytes/4)) }

func indexSum(index []byte) uint64 {
	sum := sha256.Sum256(index)
	return binary.BigEndian.Uint64(sum[:])
}

func appendIndexHeader(out []byte, magic string) []byte {
	return codec.Append(append(out, magic...), formats.Tiered)
}

// openIndex checks the index of an item's object, and returns a reader of what follows its header.
func openIndex(it Item, data []byte, magic string) (*codec.Reader, error) {
	if indexSum(data) != it.Sum {
		return nil, fmt.Errorf("%w for the index", errDamaged)
	}
	in := codec.NewReader(data)
	var found [len(recordsMagic)]byte
	in.Fill(found[:])
	in.Require(string(found[:]) == magic)
	in.Version(formats.Tiered)
	return in, in.Err()
}

func encodePage(items []Item) []byte { return encodeItems(appendIndexHeader(nil, pageMagic), items) }

func decodePage(page Item, data []byte) ([]Item, error) {
	in, err := openIndex(page, data, pageMagic)
	if err != nil {
		return nil, err
	}
	items := decodeItems(in)
	in.Require(len(items) > 0 && items[0].First == page.First && items[len(items)-1].End == page.End)
	for _, it := range items {
		in.Require(it.Level == page.Level-1)
	}
	return items, in.Finish()
}

// index describes an object of records.
type index struct {
	blocks []blockEntry
	epochs []epochStart
}

type blockEntry struct {
	position, size int64 // in the object
	batchBytes     int64 // the rest of the block lists the aborted batches
	batches        int64
	end            int64 // the offset after the last batch
	maxTime        int64 // of the batches that are not private, or -1
	private        bool  // all its batches are
	sum            uint32
}

// epochStart is the offset of an object's first batch in a leader epoch.
type epochStart struct {
	epoch  int32
	offset int64
}

func (x *index) encode(out []byte) []byte {
	out = codec.Append(appendIndexHeader(out, recordsMagic), int64(len(x.blocks)))
	for _, b := range x.blocks {
		var private int64
		if b.private {
			private = 1
		}
		out = codec.Append(out, b.size, b.batchBytes, b.batches, b.end, b.maxTime, private, int64(b.sum))
	}
	out = codec.Append(out, int64(len(x.epochs)))
	for _, e := range x.epochs {
		out = codec.Append(out, int64(e.epoch), e.offset)
	}
	return out
}

func decodeIndex(it Item, data []byte) (*index, error) {
	in, err := openIndex(it, data, recordsMagic)
	if err != nil {
		return nil, err
	}
	x := new(index)
	position, end := int64(0), it.First
	for range in.Count() {
		b := blockEntry{position: position, size: in.Int(), batchBytes: in.Int(), batches: in.Int(), end: in.Int(), maxTime: in.Int(), private: in.Int() == 1, sum: uint32(in.Int())}
		if !in.Require(b.size <= it.size && b.batchBytes <= b.size && 0 < b.batches && b.batches <= b.batchBytes/batch.HeaderBytes && b.end > end) {
			return nil, in.Err()
		}
		x.blocks, position, end = append(x.blocks, b), position+b.size, b.end
	}
	for range in.Count() {
		x.epochs = append(x.epochs, epochStart{int32(in.Int()), in.Int()})
	}
	in.Require(position == it.size-it.indexBytes && end == it.End && len(x.epochs) > 0)
	return x, in.Finish()
}

// blockAt returns the number of the first block that ends after an offset.
func (x *index) blockAt(offset int64) int {
	return sort.Search(len(x.blocks), func(i int) bool { return x.blocks[i].end > offset })
}

// Batch is a batch that was read from the store.
type Batch struct {
	batch.Batch
	// AbortedFrom is the first offset of the aborted transaction that the batch belongs to, or -1.
	AbortedFrom int64
}

// batchMemory is the size of a Batch.
const batchMemory = 32

// decodeBlock returns batches that point into data.
func decodeBlock(entry blockEntry, data []byte) ([]Batch, error) {
	if crc32.Checksum(data, castagnoli) != entry.sum {
		return nil, fmt.Errorf("%w for the block at position %d", errDamaged, entry.position)
	}
	batches := make([]Batch, 0, entry.batches)
	for rest := data[:entry.batchBytes]; len(rest) > 0; {
		if len(rest) < batch.HeaderBytes {
			return nil, codec.ErrMalformed
		}
		size := batchLengthAt + 4 + int64(binary.BigEndian.Uint32(rest[batchLengthAt:]))
		if size < batch.HeaderBytes || size > int64(len(rest)) {
			return nil, codec.ErrMalformed
		}
		batches, rest = append(batches, Batch{rest[:size:size], -1}), rest[size:]
	}
	in := codec.NewReader(data[entry.batchBytes:])
	if !in.Require(int64(len(batches)) == entry.batches && batches[len(batches)-1].LastOffset()+1 == entry.end) {
		return nil, in.Err()
	}
	for range in.Count() {
		if n, back := in.Int(), in.Int(); in.Require(0 <= n && n < entry.batches && back >= 0) {
			batches[n].AbortedFrom = batches[n].BaseOffset() - back
		}
	}
	return batches, in.Finish()
}
