package partition

import (
	"context"
	"encoding/binary"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/log"
)

const (
	spillBuckets = 256 // one for each first byte of a digest
	// maxSpilledRecords keeps the keys of a bucket well below maxMappedKeys.
	maxSpilledRecords = 100_000_000
	offsetBytes       = 8
	spilledBytes      = len(digest{}) + offsetBytes
	// spillBlockBytes holds a whole number of items of either size.
	spillBlockBytes = 680 * spilledBytes
	// spillWindow is how many offsets are looked up in memory at a time.
	spillWindow = 1 << 16
)

// spill is the keyIndex for more keys than a keyMap holds, and takes time linear in the records. It
// partitions the records' key digests and offsets into buckets on disk. It then reads one bucket at
// a time, newest record first, and notes each offset whose key it has seen already.
type spill struct {
	scratch *log.Scratch
	// superseded holds the superseded offsets that were found in each bucket, with the lowest on
	// top.
	superseded [spillBuckets]stack
	// window has a bit for each offset in the spillWindow below windowEnd.
	window    [spillWindow / 64]uint64
	windowEnd int64
	err       error // the first failure of scratch
}

// load finds the records from start on that are superseded by a record in [dirty, to). It returns
// where it stopped: at to, or after room records from dirty on.
func (s *spill) load(ctx context.Context, lg *log.Log, start, dirty, to int64, room int, aborted func(batch.Batch) bool) (int64, error) {
	var buckets [spillBuckets]stack
	hasher := newKeyHasher()
	end, err := scanKeys(ctx, lg, start, to, aborted, func(r batch.Record) bool {
		if r.Offset >= dirty {
			room--
		}
		if room < 0 {
			return false
		}
		var item [spilledBytes]byte
		*(*digest)(item[offsetBytes:]) = hasher.digest(r.Key)
		binary.LittleEndian.PutUint64(item[:], uint64(r.Offset))
		s.push(&buckets[item[offsetBytes]], item[:])
		return s.err == nil
	})
	if err != nil {
		return 0, err
	}

	later := map[digest]struct{}{}
	for i := range buckets {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		clear(later)
		for bucket := &buckets[i]; s.loadTop(bucket); {
			item := bucket.pop(spilledBytes)
			key := digest(item[offsetBytes:])
			if _, found := later[key]; found {
				s.push(&s.superseded[i], item[:offsetBytes])
			} else if offsetIn(item) >= dirty {
				later[key] = struct{}{}
			}
		}
		buckets[i] = stack{}
	}
	return end, s.err
}

// supersedes must be called in order of offset.
func (s *spill) supersedes(r batch.Record) bool {
	if r.Offset >= s.windowEnd {
		s.moveWindow(r.Offset)
	}
	bit := r.Offset - (s.windowEnd - spillWindow)
	return s.window[bit/64]&(1<<(bit%64)) != 0
}

func (s *spill) failure() error { return s.err }

func (s *spill) moveWindow(from int64) {
	clear(s.window[:])
	s.windowEnd = from + spillWindow
	for i := range s.superseded {
		for k := &s.superseded[i]; s.loadTop(k) && offsetIn(k.top[len(k.top)-offsetBytes:]) < s.windowEnd; {
			if bit := offsetIn(k.pop(offsetBytes)) - from; bit >= 0 {
				s.window[bit/64] |= 1 << (bit % 64)
			}
		}
	}
}

func offsetIn(item []byte) int64 { return int64(binary.LittleEndian.Uint64(item)) }

// stack holds items of one size. All but the top block are in the scratch file.
type stack struct {
	top   []byte
	below []log.Block
}

// pop removes the top item. spill.loadTop must have returned true.
func (k *stack) pop(size int) (item []byte) {
	k.top, item = k.top[:len(k.top)-size], k.top[len(k.top)-size:]
	return item
}

func (s *spill) push(k *stack, item []byte) {
	if len(k.top) == spillBlockBytes && s.err == nil {
		var block log.Block
		block, s.err = s.scratch.Put(k.top)
		k.top, k.below = k.top[:0], append(k.below, block)
	}
	k.top = append(k.top, item...)
}

// loadTop reads k's next block if its top one is empty, and reports whether k has an item to pop.
func (s *spill) loadTop(k *stack) bool {
	if last := len(k.below) - 1; len(k.top) == 0 && last >= 0 && s.err == nil {
		k.top, s.err = s.scratch.Get(k.below[last], k.top)
		k.below = k.below[:last]
	}
	return len(k.top) > 0 && s.err == nil
}
