// Package journal lets many logs share one sync. It is a ring of records in one file,
// each of which belongs to a stream and is kept until that stream releases it.
//
// The format and the crash argument are in docs/internals/storage.md.
package journal

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// ErrDamaged means that a record which was synced is wrong or missing.
var ErrDamaged = errors.New("the journal is damaged")

const (
	maxCapacity = 64 << 20
	// scarceCapacity is the most that the ring takes of a disk that is nearly full.
	scarceCapacity = 2 << 20
	// growthBytes of zeros at a time lengthen the file on its first lap, so that the
	// syncs in between change no metadata.
	growthBytes = 256 << 10
	// spareBytes bounds the buffer that is kept between batches.
	spareBytes = 1 << 20
)

// Config says where a journal is kept.
type Config struct {
	FS   vfs.FS
	Path string
	// Capacity is the size of the ring, a multiple of 4 KiB. The default, and the most, is 64 MiB.
	Capacity int64
	// ReadOnly opens the file for Streams, Records and Damage only.
	ReadOnly bool

	// The fields below serve Run.

	// Flush asks a stream's owner to make its records durable elsewhere and release them.
	Flush func(stream uint64)
	// Scarce reports whether the disk is nearly full.
	Scarce func() bool
	Logger *slog.Logger
}

// Journal is safe for concurrent use. It takes records only while Run runs.
type Journal struct {
	cfg    Config
	damage error // found by Open

	syncTime atomic.Int64 // see SyncTime

	// writer is held while the file changes, and guards the next fields. It comes before mu.
	writer   iolock.Mutex
	size     int64
	wasReset bool

	mu   sync.Mutex // guards what follows, and is never held during I/O
	file vfs.File   // nil until there is one
	// header is as last stored. It changes only with writer held too.
	header       header
	synced, tail int64 // the ends of the durable records, and of the queued ones
	accepting    bool
	pending      map[uint64][]span // each stream's unreleased records, oldest first
	queued       *batch            // not yet being written
	spare        []byte
	// failure is that of a write or a sync. The batches that it refused may be on the
	// disk all the same, so Records still gives theirs.
	failure error
	refused []*batch

	halfFull, nearlyFull chan struct{}
}

// span locates a record. Positions count the bytes of all laps since the last Reset.
type span struct{ position, bytes int64 }

// batch is the records that share a sync.
type batch struct {
	position int64
	data     []byte
	done     chan struct{}
	durable  bool
}

// Stream is one owner's part of a journal. Its calls must not overlap.
type Stream struct {
	journal *Journal
	id      uint64
}

// Stream returns the stream with this id.
func (j *Journal) Stream(id uint64) Stream { return Stream{j, id} }

// Streams lists those with unreleased records, the one with the oldest record first.
func (j *Journal) Streams() []uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.SortedFunc(maps.Keys(j.pending), func(a, b uint64) int {
		return cmp.Compare(j.pending[a][0].position, j.pending[b][0].position)
	})
}

// Write adds a record, and reports whether it is durable. All the records that arrive
// during one sync share the next. It is false at once if the journal is full, has failed
// or is not running, and the caller must then make the data durable by itself.
func (s Stream) Write(record []byte) bool {
	j := s.journal
	j.mu.Lock()
	at := span{j.tail, storedBytes(len(record))}
	if !j.accepting || j.tail+at.bytes > j.header.Head+j.header.Capacity {
		j.mu.Unlock()
		return false
	}
	b, first := j.queued, j.queued == nil
	if first {
		b = &batch{position: j.tail, data: j.spare, done: make(chan struct{})}
		j.queued, j.spare = b, nil
	}
	b.data = appendRecord(b.data, j.header.Salt, recordHeader{position: at.position, batch: b.position, stream: s.id}, record)
	j.pending[s.id] = append(j.pending[s.id], at)
	j.tail += at.bytes
	j.mu.Unlock()

	if first {
		j.commit(b)
	}
	<-b.done
	return b.durable
}

// commit writes the queued batch once the one before it is durable.
func (j *Journal) commit(b *batch) {
	defer close(b.done)
	j.writer.Lock()
	defer j.writer.Unlock()
	j.mu.Lock()
	j.queued = nil
	err := j.failure
	j.mu.Unlock()
	if err == nil {
		err = j.writeRing(b.data, b.position)
	}
	if err == nil {
		err = j.sync(len(b.data))
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil {
		j.fail(err)
		j.refused = append(j.refused, b)
		return
	}
	b.durable, j.synced = true, b.position+int64(len(b.data))
	if cap(b.data) <= spareBytes {
		j.spare = b.data[:0]
	}
	if fill := j.fill(); fill >= trimFrom {
		notify.Poke(j.halfFull)
		if fill >= hurryFrom {
			notify.Poke(j.nearlyFull)
		}
	}
}

// fail stops all writes until the next Reset. A sync is never retried: the kernel may have
// dropped the pages that it could not write. The caller holds mu.
func (j *Journal) fail(cause error) {
	j.failure, j.accepting = cmp.Or(j.failure, cause), false
	notify.Poke(j.halfFull)
}

var zeros [growthBytes]byte

// writeRing needs writer.
func (j *Journal) writeRing(data []byte, position int64) error {
	for len(data) > 0 {
		at, part := j.header.locate(position, len(data))
		pieces, end := [][]byte{data[:part]}, at+int64(part)
		if end > j.size {
			padding := min(growthBytes-end%growthBytes, ringStart+j.header.Capacity-end)
			pieces, j.size = append(pieces, zeros[:padding]), end+padding
		}
		if err := j.file.WritevAt(pieces, at); err != nil {
			return err
		}
		data, position = data[part:], position+int64(part)
	}
	return nil
}

// Records visits the stream's unreleased records, oldest first. Each is valid only during
// its visit. They may include some that an earlier process had released.
func (s Stream) Records(visit func(record []byte) error) error {
	j := s.journal
	j.mu.Lock()
	spans, refused, file, header := j.pending[s.id], j.refused, j.file, j.header
	j.mu.Unlock()
	var stored []byte
	for _, at := range spans {
		stored = slices.Grow(stored[:0], int(at.bytes))[:at.bytes]
		if n := slices.IndexFunc(refused, func(b *batch) bool { return b.holds(at) }); n >= 0 {
			copy(stored, refused[n].data[at.position-refused[n].position:])
		} else if err := header.readRing(file, stored, at.position); err != nil {
			return err
		}
		_, record, ok := decodeRecord(stored, header.Salt, at.position)
		if !ok {
			return fmt.Errorf("%w: %s: the record at position %d has a wrong checksum", ErrDamaged, j.cfg.Path, at.position)
		}
		if err := visit(record); err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) holds(at span) bool {
	return b.position <= at.position && at.position < b.position+int64(len(b.data))
}

// Release says that the stream's records are no longer needed.
func (s Stream) Release() {
	s.journal.mu.Lock()
	defer s.journal.mu.Unlock()
	delete(s.journal.pending, s.id)
}
