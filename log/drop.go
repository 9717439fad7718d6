package log

import (
	"slices"
	"sort"
)

// DropTail removes the entries with Index >= from, and makes from the next index, or the log's
// first index if that is greater. The change is durable on return, and the log goes on in a new
// segment. If from is the next index or later, it does nothing.
func (l *Log) DropTail(from uint64) error {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	l.manifestMu.Lock()
	defer l.manifestMu.Unlock()
	if err := l.writable(); err != nil {
		return err
	}
	q := fromIndex(max(from, l.segments[0].FirstIndex))
	p, err := l.locate(&q)
	if p.segment == nil || err != nil {
		return err
	}
	end, err := l.pointBefore(p, q.index)
	if err != nil {
		return err
	}
	return l.restartAt(slices.Index(l.segments, p.segment), end, p.points)
}

// pointBefore returns the end that a segment has when it is cut at index.
func (l *Log) pointBefore(p place, index uint64) (point, error) {
	end := p.start
	if index == p.segment.FirstIndex {
		return end, nil
	}
	err := l.scan(p.segment, p.start.Position, p.end.Position, func(scan *scanner) error {
		e := &scan.entry
		for scan.next() && e.Index < index {
			end.pass(&e.Entry, e.rewritten)
		}
		offset := end.NextOffset
		if e.Index == index {
			offset = e.Offset
		}
		end.skipTo(index, offset)
		return scan.err
	})
	return end, err
}

// DropHead deletes the segments whose NextIndex is at most before. If that takes
// the last one, it rolls first, so the next index and offset are kept. The change
// is durable on return. Only that roll needs free disk space.
func (l *Log) DropHead(before uint64) error {
	if err := l.dropSealed(before); err != nil {
		return err
	}
	if b := l.Bounds(); b.NextIndex > before || b.NextIndex == b.FirstIndex {
		return nil
	}
	if err := l.Roll(); err != nil {
		return err
	}
	return l.dropSealed(before)
}

func (l *Log) dropSealed(before uint64) error {
	l.manifestMu.Lock()
	defer l.manifestMu.Unlock()
	if err := l.writable(); err != nil {
		return err
	}
	n := sealedThrough(l.segments, before)
	if n == 0 {
		return nil
	}
	dropped, kept := l.segments[:n], slices.Clone(l.segments[n:])
	if err := l.markHead(kept[0].FirstIndex); err != nil {
		return err
	}
	l.mu.Lock()
	l.setSegments(kept)
	l.mu.Unlock()
	return l.removeSegments(dropped...)
}

// sealedThrough counts the sealed segments that end at or before index.
func sealedThrough(segments []*segment, index uint64) int {
	return sort.Search(len(segments)-1, func(i int) bool { return segments[i].End.NextIndex > index })
}

// markHead durably records the log's first index, in both copies of the mark.
func (l *Log) markHead(head uint64) error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	old := l.mark.Head
	l.mark.Head = head
	if err := l.writeMark(); err != nil {
		l.mark.Head = old
		return err
	}
	err := l.writeMark()
	if err == nil {
		err = l.syncMark()
	}
	if err != nil {
		return l.fail(err) // the disk may hold either head
	}
	return nil
}
