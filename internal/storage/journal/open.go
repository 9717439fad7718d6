package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/storage/vfs"
)

var errPending = errors.New("the journal holds records that are still needed")

// Open reads a journal, and changes nothing. Every sound record in it is unreleased, even
// if others are damaged. A missing file counts as damage.
func Open(cfg Config) (*Journal, error) {
	cfg.Capacity = cmp.Or(cfg.Capacity, maxCapacity)
	j := &Journal{
		cfg: cfg, pending: map[uint64][]span{},
		halfFull: make(chan struct{}, 1), nearlyFull: make(chan struct{}, 1),
	}
	switch err := j.load(); {
	case errors.Is(err, ErrDamaged):
		j.damage = fmt.Errorf("%s: %w", cfg.Path, err)
	case err != nil:
		_ = j.Close()
		return nil, fmt.Errorf("%s: %w", cfg.Path, err)
	}
	return j, nil
}

// Damage returns an ErrDamaged if Open found that synced records may be lost. Whose they
// were is unknown. A torn tail is not damage.
func (j *Journal) Damage() error { return j.damage }

func (j *Journal) load() error {
	mode := vfs.ReadWrite
	if j.cfg.ReadOnly {
		mode = vfs.ReadOnly
	}
	file, err := j.cfg.FS.Open(j.cfg.Path, mode)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %w", ErrDamaged, fs.ErrNotExist)
	} else if err != nil {
		return err
	}
	j.file = file
	h, err := readHeader(file)
	if err != nil {
		return err
	}
	if j.header = h; h.Closed {
		return nil
	}
	size, err := file.Size()
	if err != nil {
		return err
	}
	length := h.Capacity
	if size < ringStart+h.Capacity && h.Synced < h.Capacity {
		length = max(0, size-ringStart-h.Head) // it is on its first lap
	}
	lap := make([]byte, length)
	if err := h.readRing(file, lap, h.Head); err != nil {
		return err
	}
	return j.scan(lap)
}

// scan finds the records in the bytes from the head on. A gap among them is a torn tail
// unless the header or a later batch shows that it had been synced.
func (j *Journal) scan(lap []byte) error {
	h := j.header
	whole, synced := h.Head, h.Synced
	for position := h.Head; position < h.Head+int64(len(lap)); {
		found, record, ok := decodeRecord(lap[position-h.Head:], h.Salt, position)
		if !ok {
			position += recordAlignment
			continue
		}
		at := span{position, storedBytes(len(record))}
		j.pending[found.stream] = append(j.pending[found.stream], at)
		if position == whole {
			whole += at.bytes
		}
		position, synced = position+at.bytes, max(synced, found.batch)
	}
	if whole < synced {
		return fmt.Errorf("%w: the record at position %d is wrong or missing, and those before %d were synced", ErrDamaged, whole, synced)
	}
	return nil
}

// Reset durably empties a journal whose records have all been released, or creates it.
// It must not be called while Run runs.
func (j *Journal) Reset() error {
	j.writer.Lock()
	defer j.writer.Unlock()
	j.mu.Lock()
	file, needed := j.file, len(j.pending) > 0
	next := header{Version: formats.Journal, Sequence: j.header.Sequence, Capacity: j.wantedCapacity(), Salt: rand.Uint32()}
	j.mu.Unlock()
	if needed {
		return errPending
	}
	var err error
	if file == nil {
		if file, err = j.cfg.FS.Open(j.cfg.Path, vfs.Create); err != nil {
			return err
		}
		j.mu.Lock()
		j.file = file
		j.mu.Unlock()
	}
	if err := errors.Join(j.storeHeader(next, true), j.cfg.FS.SyncDir(filepath.Dir(j.cfg.Path))); err != nil {
		return err
	}
	if j.size, err = file.Size(); err != nil {
		return err
	}
	if j.size > ringStart+next.Capacity {
		j.size = ringStart + next.Capacity
		_ = file.Truncate(j.size) // at worst the space stays taken
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.wasReset = true
	j.synced, j.tail, j.failure, j.refused = 0, 0, nil, nil
	return nil
}

func (j *Journal) wantedCapacity() int64 {
	if j.cfg.Scarce() {
		return min(j.cfg.Capacity, scarceCapacity)
	}
	return j.cfg.Capacity
}

// storeHeader needs writer.
func (j *Journal) storeHeader(next header, sync bool) error {
	next.Sequence++
	_, err := j.file.WriteAt(next.encode(), 0)
	if err == nil && sync {
		err = j.sync(ringStart)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil {
		j.header.Sequence = next.Sequence // it may be on the disk
		j.fail(err)
		return err
	}
	j.header = next
	return nil
}

// Close marks the journal as empty if all its records have been released. Run must have returned.
func (j *Journal) Close() error {
	j.writer.Lock()
	defer j.writer.Unlock()
	j.mu.Lock()
	next, needed := j.header, len(j.pending) > 0
	j.mu.Unlock()
	if j.file == nil {
		return nil
	}
	var err error
	// Damage must be found again, unless a Reset has shown that the owner dealt with it.
	if !needed && j.wasReset {
		next.Closed = true
		err = j.storeHeader(next, true)
	}
	return errors.Join(err, j.file.Close())
}
