package log

import (
	"errors"
	"sort"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

const (
	// recentPoints stay in memory, so that reads near the tail need no index file.
	recentPoints = 16
	// Points are saved once recentPoints of them, or those of saveBytes of
	// entries, are waiting. That bounds the scan at Open.
	saveBytes = 4 << 20

	pointsPerPage = 4096 / pointBytes
)

// place is where a search starts to scan, with the segment's end at the time.
type place struct {
	segment *segment
	start   point
	points  int64 // index points up to and including start
	end     point
	last    bool
}

// locate finds the first segment that may hold what q wants, and the last index
// point in it that q skips. The place has no segment if there is none.
func (l *Log) locate(q *query) (place, error) {
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return place{}, ErrClosed
	}
	s := l.findSegment(q)
	if s == nil {
		l.mu.Unlock()
		return place{}, nil
	}
	p := place{segment: s, start: s.start(), end: s.End, last: s == l.last()}
	older := s.Points - int64(len(s.recent))
	done := p.advance(q, s.recent, older) || older == 0
	l.mu.Unlock()

	if done {
		return p, nil
	}
	err := l.searchIndex(&p, q, older)
	if errors.Is(err, ErrDamaged) {
		err = l.rebuildIndex(&p, q, older)
	}
	return p, err
}

func (l *Log) findSegment(q *query) *segment {
	first := sort.Search(len(l.segments), func(i int) bool { return !q.beyond(&l.segments[i].End) })
	for _, s := range l.segments[first:] {
		// The first test matters when q.index lies below the whole log.
		if s.End.NextIndex > s.FirstIndex && !q.skips(&s.End) {
			return s
		}
	}
	return nil
}

// advance moves p to the last of points that q skips, if any. The first of
// points is number first in its index.
func (p *place) advance(q *query, points []point, first int64) bool {
	n := sort.Search(len(points), func(i int) bool { return !q.skips(&points[i]) })
	if n > 0 {
		p.start, p.points = points[n-1], first+int64(n)
	}
	return n > 0
}

// searchIndex advances p among the first count points of its segment.
func (l *Log) searchIndex(p *place, q *query, count int64) error {
	s := p.segment
	l.mu.Lock()
	rebuilt := s.rebuilt
	l.mu.Unlock()
	if int64(len(rebuilt)) >= count {
		p.advance(q, rebuilt[:count], 0)
		return nil
	}

	h, err := l.openIndex(s, count*pointBytes)
	if err != nil {
		return err
	}
	defer l.cache.mappings.release(h)
	return l.guard(s.ID, indexSuffix, func() error {
		page := int64(-1)
		for low, high := int64(0), count; low < high; {
			n := (low + high) / 2
			if n/pointsPerPage != page {
				page = n / pointsPerPage
				h.data.Load(int(n*pointBytes), int((n+1)*pointBytes))
			}
			probe, ok := decodePoint(h.data, n, l.seed(s.ID))
			switch {
			case !ok || probe.Position > p.end.Position:
				return l.damaged(fileName(s.ID, indexSuffix), "point %d is wrong", n)
			case q.skips(&probe):
				p.start, p.points, low = probe, n+1, n+1
			default:
				high = n
			}
		}
		return nil
	})
}

func (l *Log) openIndex(s *segment, size int64) (*handle, error) {
	h, err := l.mapWhole(&s.indexSlot, s.ID, indexSuffix, size, minIndexMapping)
	if h == nil && err == nil {
		h, _, err = l.mapWindow(&s.indexSlot, s.ID, indexSuffix, 0, size)
	}
	return h, err
}

// rebuildIndex is searchIndex for an index file that is missing or wrong. Points
// depend on the entries alone, so it can repair the file even while the segment grows.
func (l *Log) rebuildIndex(p *place, q *query, count int64) error {
	l.repairMu.Lock()
	defer l.repairMu.Unlock()
	if err := l.searchIndex(p, q, count); !errors.Is(err, ErrDamaged) {
		return err // another reader has repaired it
	}
	s := p.segment
	fresh := segment{summary: emptySummary(s.ID, s.FirstIndex, s.FirstOffset)}
	err := l.scanAll(s, p.end.Position, func(e *storedEntry) error {
		fresh.add(&e.Entry, e.rewritten)
		return nil
	})
	if err != nil {
		return err
	}
	if fresh.Points < count {
		return l.damaged(manifestName, "segment %d has %d index points, not %d", s.ID, fresh.Points, count)
	}
	p.advance(q, fresh.recent[:count], 0)

	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.mu.Lock()
	points := fresh.recent[:min(fresh.Points, s.Points-int64(s.unsaved))]
	l.mu.Unlock()
	if l.writable() == nil && l.writeIndex(s.ID, points, 0) == nil {
		l.cache.mappings.forget(&s.indexSlot)
		points = nil
	}
	l.mu.Lock()
	s.rebuilt = points
	l.mu.Unlock()
	return nil
}

// saveIndex writes the last segment's new points, if all is set or enough are
// waiting. It saves only points whose entries are durable, so that an index file
// never describes entries that a crash took. The caller holds syncMu.
func (l *Log) saveIndex(s *segment, all bool) {
	l.mu.Lock()
	first := s.Points - int64(s.unsaved)
	points := s.recent[len(s.recent)-s.unsaved:]
	for len(points) > 0 && points[len(points)-1].NextIndex > l.synced {
		points = points[:len(points)-1]
	}
	due := len(points) > 0 && (all || len(points) >= recentPoints || s.End.Position-points[0].Position >= saveBytes)
	l.mu.Unlock()
	if !due {
		return
	}

	_ = l.writeIndex(s.ID, points, first) // the first reader to miss them rebuilds them

	l.mu.Lock()
	defer l.mu.Unlock()
	s.unsaved -= len(points)
	keep := s.recent[max(0, len(s.recent)-max(s.unsaved, recentPoints)):]
	if cap(s.recent) > 4*max(len(keep), recentPoints) {
		s.recent = nil // a burst has passed
	}
	s.recent = append(s.recent[:0], keep...)
}

// writeIndex writes points, the first of which is number first. An index is
// never synced, since it can be rebuilt.
func (l *Log) writeIndex(id uint64, points []point, first int64) error {
	if len(points) == 0 {
		return nil
	}
	path := l.path(fileName(id, indexSuffix))
	f, err := l.fs.Open(path, vfs.ReadWrite)
	if missing(err) {
		f, err = l.fs.Open(path, vfs.Create)
	}
	if err != nil {
		return err
	}
	_, err = f.WriteAt(appendPoints(make([]byte, 0, len(points)*pointBytes), points, first, l.seed(id)), first*pointBytes)
	return errors.Join(err, f.Close())
}
