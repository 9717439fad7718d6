package log

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

const (
	dataSuffix  = ".seg"
	indexSuffix = ".idx"
	firstID     = 1
)

// Segment describes one file of a log. Each segment begins where the one before
// it ends, whatever gaps they hold.
type Segment struct {
	FirstIndex, NextIndex   uint64
	FirstOffset, NextOffset int64
	// Bytes is the size of the entries, with their headers.
	Bytes int64
	// MaxTime is the greatest Time of an entry that takes offsets, or -1.
	MaxTime int64
	// LastAppendedAt is 0 until something is appended. Rewrite preserves it.
	LastAppendedAt int64
}

// Segments lists the segments, oldest first. The last is the one being written.
func (l *Log) Segments() []Segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	list := make([]Segment, len(l.segments))
	for i, s := range l.segments {
		list[i] = Segment{
			FirstIndex: s.FirstIndex, NextIndex: s.End.NextIndex,
			FirstOffset: s.FirstOffset, NextOffset: s.End.NextOffset,
			Bytes: s.End.Position, MaxTime: s.End.MaxTime,
			LastAppendedAt: s.End.LastAppendedAt,
		}
	}
	return list
}

// summary is what the manifest records about a segment.
type summary struct {
	ID          uint64 // names the files; no two segments of a log share one
	FirstIndex  uint64
	FirstOffset int64
	End         point
	Points      int64 // in the index
}

func emptySummary(id, index uint64, offset int64) summary {
	s := summary{ID: id, FirstIndex: index, FirstOffset: offset}
	s.End = s.start()
	return s
}

func (s *summary) start() point {
	return point{NextIndex: s.FirstIndex, NextOffset: s.FirstOffset, MaxTime: -1}
}

// segment is a data file and its index. Once it is in a log's list, End, Points
// and the fields below are guarded by Log.mu, and the slots by the cache.
type segment struct {
	summary

	recent  []point // the last points of the index, in the last segment only
	unsaved int     // how many of the last of those the index file lacks
	rebuilt []point // the first points, if the index file is bad and cannot be repaired

	gapBytes, gapEntries int64 // since the last point

	fileSlot            slot // the data file, open for writing
	dataSlot, indexSlot slot // mappings
}

// add accounts for an entry written at the segment's end.
func (s *segment) add(e *Entry, rewritten bool) {
	s.End.pass(e, rewritten)
	s.gapBytes += e.storedBytes()
	s.gapEntries++
	if s.gapBytes >= pointGapBytes || s.gapEntries >= pointGapEntries {
		s.recent = append(s.recent, s.End)
		s.Points++
		s.unsaved++
		s.gapBytes, s.gapEntries = 0, 0
	}
}

func fileName(id uint64, suffix string) string { return fmt.Sprintf("%010d%s", id, suffix) }

func parseFileName(name, suffix string) (id uint64, ok bool) {
	id, err := strconv.ParseUint(strings.TrimSuffix(name, suffix), 10, 64)
	return id, err == nil && name == fileName(id, suffix)
}

// seed starts every checksum in a segment's files.
func (l *Log) seed(id uint64) uint32 { return l.salt + uint32(id)*0x9e3779b1 }

// last returns the segment being written. The caller holds mu or manifestMu.
func (l *Log) last() *segment { return l.segments[len(l.segments)-1] }

// setSegments installs a new list. The caller holds mu and manifestMu.
func (l *Log) setSegments(segments []*segment) {
	l.segments, l.sealedBytes, l.sealedIntact = segments, 0, 0
	for _, s := range segments[:len(segments)-1] {
		l.sealedBytes += s.End.Position
		l.sealedIntact = max(l.sealedIntact, s.End.IntactIndex)
	}
}

// createSegment makes an empty file that the manifest does not name yet.
func (l *Log) createSegment(index uint64, offset int64) (*segment, vfs.File, error) {
	l.mu.Lock()
	id := l.nextID
	l.nextID++
	l.mu.Unlock()
	f, err := l.fs.Open(l.path(fileName(id, dataSuffix)), vfs.Create)
	return &segment{summary: emptySummary(id, index, offset)}, f, err
}

// removeSegments deletes the files of segments that are not in the list. Any
// that it fails to delete, or that a crash brings back, the next Open deletes.
func (l *Log) removeSegments(segments ...*segment) (err error) {
	for _, s := range segments {
		l.cache.retire(s)
		err = errors.Join(err,
			l.fs.RemoveAll(l.path(fileName(s.ID, indexSuffix))),
			l.fs.RemoveAll(l.path(fileName(s.ID, dataSuffix))))
	}
	return err
}

// openFile returns a handle on the open file that a slot is for.
func (l *Log) openFile(s *slot, name func() string) (*handle, error) {
	if h := l.cache.files.get(s, 0); h != nil {
		return h, nil
	}
	f, err := l.openExisting(name())
	return l.cache.files.put(s, &handle{file: f}, err, true)
}

func (l *Log) openData(s *segment) (*handle, error) {
	return l.openFile(&s.fileSlot, func() string { return fileName(s.ID, dataSuffix) })
}

// openExisting opens a file whose absence is damage.
func (l *Log) openExisting(name string) (vfs.File, error) {
	mode := vfs.ReadWrite
	if l.readOnly {
		mode = vfs.ReadOnly
	}
	f, err := l.fs.Open(l.path(name), mode)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, l.damaged(name, "the file is missing")
	}
	return f, err
}

func (l *Log) dataSize(id uint64) (int64, error) {
	f, err := l.openExisting(fileName(id, dataSuffix))
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.Size()
}
