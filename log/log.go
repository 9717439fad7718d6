// Package log stores a sequence of entries in append-only segment files, and serves them from
// memory mappings without copying.
//
// An index counts entries, an offset counts the records inside them, and a position counts bytes in
// a segment. Beside the segments and their sparse indexes, a log has a manifest, which lists the
// segments, and a mark, which records how much of the last one has been synced. The format and the
// crash argument are in docs/internals/storage.md.
//
// This package is not supported API, and may change in any release. Programs should use package
// broker and the SDK.
package log

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/storage/vfs"
)

var (
	// ErrDamaged means that data which was synced is wrong or missing.
	ErrDamaged = errors.New("log is damaged")
	// ErrClosed means that the log has been closed.
	ErrClosed = errors.New("log is closed")
	// ErrFailed means that a sync failed, so what the disk holds is unknown.
	// The log still serves reads, but takes no writes until it is opened again.
	ErrFailed = errors.New("log takes no more writes")

	errReadOnly = errors.New("log is open read-only")
)

const (
	defaultSegmentBytes = 256 << 20
	maxSegmentBytes     = 2 << 30
	defaultSegmentAge   = 7 * 24 * time.Hour
)

// Limits say when Append starts a new segment.
type Limits struct {
	// SegmentBytes is the size that a segment passes only if a single Append
	// does. The default is 256 MiB, and more than 2 GiB counts as 2 GiB.
	SegmentBytes int64
	// SegmentAge is the span of AppendedAt that ends a segment. The default is 7 days.
	SegmentAge time.Duration
}

func (l Limits) withDefaults() Limits {
	if l.SegmentBytes <= 0 {
		l.SegmentBytes = defaultSegmentBytes
	}
	l.SegmentBytes = min(l.SegmentBytes, maxSegmentBytes)
	if l.SegmentAge <= 0 {
		l.SegmentAge = defaultSegmentAge
	}
	return l
}

// Config says where a log is kept.
type Config struct {
	FS       vfs.FS // nil is the operating system's
	Dir      string // holds this log and nothing else
	Limits   Limits
	ReadOnly bool // changes nothing on disk, and refuses writes
	// Scarce, if not nil, reports whether the disk is too full to reserve space ahead.
	Scarce func() bool
	// Journal, if not nil, is what Persist writes to. Once it has, every later Open of the log
	// needs the same journal.
	Journal Journal

	cache *fileCache // nil is the one cache that the whole process shares
}

// Log is a sequence of entries on disk. It is safe for concurrent use, and runs
// no goroutine. A folder must have at most one open Log that is not read-only.
type Log struct {
	fs       vfs.FS
	dir      string
	cache    *fileCache
	readOnly bool
	scarce   func() bool
	journal  Journal
	salt     uint32 // seeds checksums, so that another log's files never pass as this one's

	// Locks are taken in the order in which they are declared.

	rewriteMu iolock.Mutex // one Rewrite at a time

	appendMu iolock.Mutex // guards the end of the last segment's file
	reserved int64        // position up to which disk space has been asked for

	manifestMu iolock.Mutex // guards changes to the list of segments

	repairMu iolock.Mutex // one index rebuild at a time

	syncMu    iolock.Mutex // guards syncs of the last segment, the journal, and writes of indexes and the mark
	mark      mark
	markBuf   [markBytes]byte
	markDirty bool
	markSlot  slot

	mu           sync.Mutex // guards what follows, and is never held during I/O
	segments     []*segment // never empty
	sealedBytes  int64
	sealedIntact uint64
	nextID       uint64
	limits       Limits
	synced       uint64  // entries below this index are durable in their segment
	durable      point   // the last segment is durable up to here, by itself or in the journal
	unsynced     *handle // keeps a descriptor open from a write to its sync, so that no write error is lost
	syncing      bool
	syncDone     sync.Cond
	failure      error
	closed       bool
}

func newLog(cfg Config) *Log {
	l := &Log{fs: cfg.FS, dir: cfg.Dir, cache: cfg.cache, readOnly: cfg.ReadOnly, scarce: cfg.Scarce, journal: cfg.Journal, limits: cfg.Limits.withDefaults()}
	if l.fs == nil {
		l.fs = vfs.OS
	}
	if l.cache == nil {
		l.cache = defaultCache()
	}
	l.syncDone.L = &l.mu
	return l
}

// Bounds describe a log's extent. Ranges include their First and not their Next.
type Bounds struct {
	FirstIndex, NextIndex uint64
	// SyncedIndex is the first index that is not known to be durable.
	SyncedIndex             uint64
	FirstOffset, NextOffset int64
	// Bytes is the size of all entries, with their headers.
	Bytes int64
	// IntactIndex is where gaps and rewritten entries end: from here on, every
	// index is present and as first appended.
	IntactIndex uint64
}

// Bounds returns the log's extent. It never waits for the disk.
func (l *Log) Bounds() Bounds {
	l.mu.Lock()
	defer l.mu.Unlock()
	first, end := l.segments[0], &l.last().End
	return Bounds{
		FirstIndex:  first.FirstIndex,
		NextIndex:   end.NextIndex,
		SyncedIndex: l.durable.NextIndex,
		FirstOffset: first.FirstOffset,
		NextOffset:  end.NextOffset,
		Bytes:       l.sealedBytes + end.Position,
		IntactIndex: max(first.FirstIndex, l.sealedIntact, end.IntactIndex),
	}
}

// SetLimits applies new limits from the next Append on.
func (l *Log) SetLimits(limits Limits) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.limits = limits.withDefaults()
}

// Close syncs the log and frees its resources. Views stay valid until they are
// released. A second Close does nothing.
func (l *Log) Close() error {
	l.mu.Lock()
	wasClosed := l.closed
	l.closed = true
	l.mu.Unlock()

	for _, mu := range []*iolock.Mutex{&l.rewriteMu, &l.appendMu, &l.manifestMu, &l.syncMu} {
		mu.Lock()
		defer mu.Unlock()
	}
	if wasClosed {
		return nil
	}
	defer l.releaseFiles()
	if l.readOnly {
		return nil
	}
	if err := l.flush(); err != nil {
		return err
	}
	l.trimReserve()
	l.saveIndex(l.segments[len(l.segments)-1], true)
	if !l.markDirty {
		return nil
	}
	return l.syncMark()
}

func (l *Log) releaseFiles() {
	l.mu.Lock()
	unsynced, segments := l.unsynced, l.segments
	l.unsynced = nil
	l.mu.Unlock()

	l.cache.releaseUnsynced(unsynced)
	l.cache.files.retire(&l.markSlot)
	for _, s := range segments {
		l.cache.retire(s)
	}
}

// writable says why the log cannot be changed, if so.
func (l *Log) writable() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.writableLocked()
}

func (l *Log) writableLocked() error {
	switch {
	case l.closed:
		return ErrClosed
	case l.readOnly:
		return errReadOnly
	}
	return l.failure
}

// fail stops all writes. A sync is never retried: the kernel may have dropped
// the pages that it could not write, and would then report success.
func (l *Log) fail(cause error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure == nil {
		l.failure = fmt.Errorf("%w: %w", ErrFailed, cause)
	}
	return l.failure
}

func (l *Log) path(name string) string { return filepath.Join(l.dir, name) }

func (l *Log) damaged(name, format string, args ...any) error {
	return fmt.Errorf("%w: %s: %s", ErrDamaged, l.path(name), fmt.Sprintf(format, args...))
}
