package log

// Sync makes the entries up to and including index durable; an index past the
// end means all of them. Concurrent callers share one sync of the file, and it
// holds up neither Append nor reads. It costs nothing if their segment is synced already.
func (l *Log) Sync(index uint64) error { return l.await(index, &l.synced, l.flush) }

// await calls advance, under syncMu and in one caller at a time, until *reached is past index. mu
// guards *reached.
func (l *Log) await(index uint64, reached *uint64, advance func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return ErrClosed
	}
	target := max(index, index+1)
	for {
		target = min(target, l.last().End.NextIndex)
		if *reached >= target {
			return nil
		}
		if l.syncing {
			l.syncDone.Wait()
			continue
		}
		l.syncing = true
		l.mu.Unlock()
		err := l.ifWritable(advance)
		l.mu.Lock()
		l.syncing = false
		l.syncDone.Broadcast()
		if err != nil {
			return err
		}
	}
}

func (l *Log) ifWritable(advance func() error) error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	if err := l.writable(); err != nil {
		return err
	}
	return advance()
}

// flush makes everything appended so far durable. The caller holds syncMu.
func (l *Log) flush() error {
	l.mu.Lock()
	s, h, failure := l.last(), l.unsynced, l.failure
	end := s.End
	done := l.synced == end.NextIndex
	l.unsynced = nil
	l.mu.Unlock()
	defer l.cache.releaseUnsynced(h)

	if failure != nil || done {
		return failure
	}
	// Without an unsynced handle the data is durable already, because an Append synced it or an
	// earlier flush failed only to write the mark. Then only the mark remains to be written.
	if h != nil {
		if err := h.file.Sync(); err != nil {
			return l.fail(err)
		}
	}
	if err := l.markSynced(s.ID, &end); err != nil {
		return err
	}
	l.mu.Lock()
	l.synced, l.durable = end.NextIndex, end
	l.mu.Unlock()
	if l.journal != nil {
		l.journal.Release()
	}
	l.saveIndex(s, false)
	return nil
}
