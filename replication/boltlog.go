package replication

import (
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/log"
)

// entryLog is what a replica needs of its log. See log.Log for the contracts.
type entryLog interface {
	Bounds() log.Bounds
	Append(entries []log.Entry) error
	Sync(index uint64) error
	Persist(index uint64) error
	ReadIndex(v *log.View, from, to uint64, maxBytes int) error
	DropTail(from uint64) error
	DropHead(before uint64) error
	Close() error
}

// boltLog is an entryLog in a Bolt file, for entries that take no offsets.
// Entries are stored under their index.
type boltLog struct {
	file    *boltFile
	writing iolock.Mutex
	span    atomic.Pointer[boltSpan]
}

// boltSpan is the range of valid entries. It is stored in the same transaction as they are, so a lost
// entry is noticed and not mistaken for the end of the log.
type boltSpan struct{ First, Next uint64 }

const spanKey = 0

func createBoltLog(space *diskSpace, path string, index uint64) (*boltLog, error) {
	file, err := openBolt(space, path)
	if err != nil {
		return nil, err
	}
	b := &boltLog{file: file}
	if err := b.commit(boltSpan{First: index, Next: index}, nil); err != nil {
		return nil, errors.Join(err, file.close())
	}
	return b, nil
}

func openBoltLog(space *diskSpace, path string) (*boltLog, error) {
	file, err := openBolt(space, path)
	if err != nil {
		return nil, err
	}
	var span boltSpan
	record, err := file.get(spanKey)
	if err == nil {
		_, err = unpack(record, &span)
	}
	if err != nil {
		return nil, errors.Join(err, file.close())
	}
	b := &boltLog{file: file}
	b.span.Store(&span)
	return b, nil
}

func (b *boltLog) commit(span boltSpan, entries []log.Entry) error {
	records := map[uint64][]byte{spanKey: pack(nil, span)}
	for _, e := range entries {
		records[e.Index] = append(appendEntryHeader(nil, e), e.Data...)
	}
	if err := b.file.put(records); err != nil {
		// Bolt does not say whether a failed commit reached the disk.
		return fmt.Errorf("%w: %w", log.ErrFailed, err)
	}
	b.span.Store(&span)
	return nil
}

func (b *boltLog) Bounds() log.Bounds {
	span := b.span.Load()
	return log.Bounds{FirstIndex: span.First, IntactIndex: span.First, NextIndex: span.Next, SyncedIndex: span.Next}
}

func (b *boltLog) Append(entries []log.Entry) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	return b.commit(boltSpan{First: b.span.Load().First, Next: entries[len(entries)-1].Index + 1}, entries)
}

// Sync and Persist have nothing to do, since Bolt syncs every transaction.
func (b *boltLog) Sync(uint64) error    { return nil }
func (b *boltLog) Persist(uint64) error { return nil }

func (b *boltLog) ReadIndex(v *log.View, from, to uint64, maxBytes int) error {
	v.Entries = v.Entries[:0]
	for index := from; index < to && maxBytes > 0; index++ {
		record, err := b.file.get(index)
		if span := b.span.Load(); index < span.First || index >= span.Next {
			return nil
		}
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: entry %d is missing: %w", b.file.path, index, log.ErrDamaged)
		}
		if err != nil {
			return err
		}
		split := min(entryHeaderBytes, len(record))
		entries, err := decodeEntries(record[:split], record[split:])
		if err != nil {
			return fmt.Errorf("%s: %w: %w", b.file.path, err, log.ErrDamaged)
		}
		v.Entries = append(v.Entries, entries...)
		maxBytes -= len(record)
	}
	return nil
}

// DropTail leaves the entries in the file for later appends to overwrite.
func (b *boltLog) DropTail(from uint64) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	return b.commit(boltSpan{First: b.span.Load().First, Next: from}, nil)
}

func (b *boltLog) DropHead(before uint64) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	span := *b.span.Load()
	if before <= span.First {
		return nil
	}
	if err := b.commit(boltSpan{First: before, Next: span.Next}, nil); err != nil {
		return err
	}
	return b.file.remove(spanKey+1, before-1)
}

func (b *boltLog) Close() error { return b.file.close() }
