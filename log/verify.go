package log

import "context"

const progressBytes = 1 << 20

// Verify checks every entry that the log holds at the call, and the manifest and
// the mark. It gives ErrDamaged for the first fault. Appends and reads go on.
//
// If progress is not nil, it is told the bytes checked since its last call, about
// once per MiB. It may block to set the pace, and its error ends the check.
func (l *Log) Verify(ctx context.Context, progress func(bytes int) error) error {
	if err := l.verifyMetadata(); err != nil {
		return err
	}
	checked := 0
	report := func() error {
		bytes := checked
		checked = 0
		if err := ctx.Err(); err != nil || progress == nil || bytes == 0 {
			return err
		}
		return progress(bytes)
	}
	for q, end := fromIndex(0), l.Bounds().NextIndex; q.index < end; {
		s, sum, err := l.segmentFor(&q)
		if err != nil {
			return err
		}
		if s == nil {
			break
		}
		err = l.scanAll(s, sum.End.Position, func(e *storedEntry) error {
			if checked += int(e.storedBytes()); checked < progressBytes {
				return nil
			}
			return report()
		})
		if err == nil {
			q.index = sum.End.NextIndex
		} else if err != errRetired {
			return err
		}
	}
	return report()
}

// segmentFor returns the first segment that q does not skip, as it is now.
func (l *Log) segmentFor(q *query) (*segment, summary, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, summary{}, ErrClosed
	}
	if s := l.findSegment(q); s != nil {
		return s, s.summary, nil
	}
	return nil, summary{}, nil
}

func (l *Log) verifyMetadata() error {
	// Holding syncMu keeps the mark still, and keeps Close from returning.
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	if err := l.writable(); err == ErrClosed {
		return err
	}
	if _, err := l.readManifest(); missing(err) {
		return l.damaged(manifestName, "the file is missing")
	} else if err != nil {
		return err
	}
	_, _, err := l.readMark()
	return err
}
