package log

// Tail describes the part of a log from one entry on.
type Tail struct {
	// Bytes is the size of the entries, with their headers.
	Bytes int64
	// FirstBytes and AppendedAt are those of the first entry.
	FirstBytes, AppendedAt int64
}

// TailFrom describes the log from the first entry that takes an offset at or after from. The Tail
// is zero if there is none.
func (l *Log) TailFrom(from int64) (tail Tail, err error) {
	q := fromIndex(0)
	q.offset = from
	var index uint64
	var position int64
	h, err := l.search(q, func(s *scanner) (done bool) {
		for s.next() {
			if e := &s.entry.Entry; e.Count > 0 && e.nextOffset() > from {
				tail = Tail{FirstBytes: e.storedBytes(), AppendedAt: e.AppendedAt}
				index, position = e.Index, s.position-e.storedBytes()
				return true
			}
		}
		return false
	})
	l.cache.mappings.release(h)
	if err != nil || tail.FirstBytes == 0 {
		return Tail{}, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments[sealedThrough(l.segments, index):] {
		tail.Bytes += s.End.Position
	}
	// The segment may have been dropped or rewritten meanwhile.
	tail.Bytes = max(tail.Bytes-position, tail.FirstBytes)
	return tail, nil
}
