package log

import (
	"sync"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

const (
	// warmBytes at the end of a log are taken to be in memory.
	warmBytes = 4 << 20
	// Colder data is loaded in steps that double from minLoad to maxLoad.
	minLoad = 64 << 10
	maxLoad = 2 << 20
)

// scanner walks the entries of one segment. It is valid only during Log.scan.
type scanner struct {
	log  *Log
	id   uint64
	seed uint32

	segment *segment
	handle  *handle // maps the segment from base on; nil before the first window
	base    int64
	// pinned says that entries point into the mapping, so the scan ends where that does.
	pinned bool

	position int64 // of the next entry
	end      int64
	warm     int64 // bytes from here on need no loading
	loaded   int64
	step     int64

	header [headerBytes]byte // a copy, so that what is checked is what is decoded
	entry  storedEntry
	err    error
}

// scanners keeps scans from allocating: a scanner escapes through the callbacks that get it.
var scanners = sync.Pool{New: func() any { return new(scanner) }}

// scan runs walk with a scanner over a range of a segment's positions, and guards it against faults.
func (l *Log) scan(s *segment, from, to int64, walk func(*scanner) error) error {
	h, err := l.mapWhole(&s.dataSlot, s.ID, dataSuffix, to, minDataMapping)
	if err != nil {
		return err
	}
	scan := scanners.Get().(*scanner)
	*scan = scanner{log: l, id: s.ID, seed: l.seed(s.ID), segment: s, handle: h, position: from, end: to, warm: to, step: minLoad}
	defer func() {
		l.cache.mappings.release(scan.handle)
		*scan = scanner{}
		scanners.Put(scan)
	}()
	return l.guard(s.ID, dataSuffix, func() error { return walk(scan) })
}

// reach makes sure that a range is mapped.
func (s *scanner) reach(from, to int64) bool {
	return s.handle != nil && to <= s.base+int64(len(s.handle.data)) || !s.pinned && s.moveWindow(from, to)
}

func (s *scanner) moveWindow(from, to int64) bool {
	s.log.cache.mappings.release(s.handle)
	s.handle, s.base, s.err = s.log.mapWindow(&s.segment.dataSlot, s.id, dataSuffix, from, min(max(to, from+windowBytes), s.end))
	return s.err == nil
}

func (s *scanner) bytes(from, to int64) []byte {
	return s.handle.data[from-s.base : to-s.base : to-s.base]
}

// next moves to the next entry and checks its header. It returns false at the
// end or on an error. The entry's Data must not be used before checkData.
func (s *scanner) next() bool {
	if s.position >= s.end {
		return false
	}
	if s.end-s.position < headerBytes {
		return s.damaged("the entry header at position %d is cut off", s.position)
	}
	start := s.position + headerBytes
	if !s.reach(s.position, start) {
		return false
	}
	s.load(s.position, start)
	header := s.header[:]
	copy(header, s.bytes(s.position, start))
	switch version := headerVersion(header, s.seed, s.position); version {
	case formatVersion:
	case 0:
		return s.damaged("the entry header at position %d has a wrong checksum", s.position)
	default:
		s.err = unknownVersion(s.log.path(fileName(s.id, dataSuffix)), uint32(version))
		return false
	}
	end := start + s.entry.decodeHeader(header)
	if end > s.end {
		return s.damaged("entry %d at position %d is cut off", s.entry.Index, s.position)
	}
	if !s.reach(s.position, end) {
		return false
	}
	s.entry.Data = s.bytes(start, end)
	s.position = end
	return true
}

// checkData checks the current entry's data against its Sum.
func (s *scanner) checkData() bool {
	s.loadData()
	if Checksum(s.entry.Data) != s.entry.Sum {
		return s.damaged("the data of entry %d at position %d has a wrong checksum", s.entry.Index, s.position-s.entry.storedBytes())
	}
	return true
}

// follows checks that the current entry may come after p.
func (s *scanner) follows(p *point) bool {
	if err := s.entry.check(p.NextIndex, p.NextOffset); err != nil {
		return s.damaged("%v", err)
	}
	return true
}

func (s *scanner) damaged(format string, args ...any) bool {
	s.err = s.log.damaged(fileName(s.id, dataSuffix), format, args...)
	return false
}

func (s *scanner) loadData() { s.load(s.position-int64(len(s.entry.Data)), s.position) }

func (s *scanner) load(from, to int64) {
	if to <= s.loaded || from >= s.warm {
		return
	}
	from = max(from, s.loaded)
	s.loaded = min(max(to, from+s.step), s.end)
	s.step = min(2*s.step, maxLoad)
	s.loaded = min(s.loaded, s.base+int64(len(s.handle.data)))
	s.handle.data.Load(int(from-s.base), int(s.loaded-s.base))
}

// guard runs fn, and turns a fault in the mapping of a segment's file into ErrDamaged.
func (l *Log) guard(id uint64, suffix string, fn func() error) (err error) {
	if fault := vfs.SurviveFaults(func() error { err = fn(); return nil }); fault != nil {
		return l.damaged(fileName(id, suffix), "the file is cut off or cannot be read")
	}
	return err
}

// scanAll calls visit for each entry in the first size bytes of a segment, after
// checking it in full. The entry is valid only during the call.
func (l *Log) scanAll(s *segment, size int64, visit func(*storedEntry) error) error {
	at := s.start()
	return l.scan(s, 0, size, func(scan *scanner) error {
		for scan.next() && scan.follows(&at) && scan.checkData() {
			at.pass(&scan.entry.Entry, scan.entry.rewritten)
			if err := visit(&scan.entry); err != nil {
				return err
			}
		}
		return scan.err
	})
}
