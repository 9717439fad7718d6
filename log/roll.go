package log

import (
	"errors"
	"math"
	"slices"
)

// Roll seals the last segment and starts a new one, unless the last is empty.
// All entries are durable on return.
func (l *Log) Roll() error {
	// Most of the waiting is done here, where it holds up no Append.
	if err := l.Sync(math.MaxUint64); err != nil {
		return err
	}
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	_, err := l.roll()
	return err
}

// roll returns the empty last segment. The caller holds appendMu.
func (l *Log) roll() (*segment, error) {
	l.manifestMu.Lock()
	defer l.manifestMu.Unlock()
	if err := l.writable(); err != nil {
		return nil, err
	}
	if s := l.last(); s.End.Position > 0 {
		if err := l.restartAt(len(l.segments)-1, s.End, s.Points); err != nil {
			return nil, err
		}
	}
	return l.last(), nil
}

// restartAt seals segment number n at end, where it has that many index points,
// drops the segments after it, and goes on in a new one. No file is ever cut or
// written twice, so readers cannot fault and dropped entries cannot come back.
// The caller holds appendMu and manifestMu.
func (l *Log) restartAt(n int, end point, points int64) error {
	l.trimReserve()
	l.syncMu.Lock()
	err := l.flush()
	l.saveIndex(l.last(), true)
	l.syncMu.Unlock()
	if err != nil {
		return err
	}

	next, f, err := l.createSegment(end.NextIndex, end.NextOffset)
	if err != nil {
		return err
	}
	if err := f.Close(); err != nil {
		return errors.Join(err, l.removeSegments(next))
	}
	cut := l.segments[n]
	sealed := summaries(l.segments[:n+1])
	sealed[n].End, sealed[n].Points = end, points
	if end.NextIndex == cut.FirstIndex {
		sealed = sealed[:n]
	}
	kept, dropped := l.segments[:len(sealed)], l.segments[len(sealed):]
	if err := l.commit(sealed, next, next); err != nil {
		return err
	}

	l.syncMu.Lock()
	l.mu.Lock()
	cut.End, cut.Points, cut.recent = end, points, nil
	l.setSegments(append(slices.Clip(kept), next))
	l.synced, l.durable = end.NextIndex, next.End
	l.mu.Unlock()
	l.syncMu.Unlock()

	_ = l.removeSegments(dropped...) // the change stands; the next Open tries again
	return nil
}
