package log

import (
	"bytes"
	"context"
	"errors"
	"slices"
)

var errSegmentsDropped = errors.New("segments were dropped while they were being rewritten")

// Rewrite passes each entry of the sealed segments that lie wholly in
// [from, before) to keep, once and in order. Keep returns the entry's new data,
// or false to remove it. The entry's Data is valid only during the call, and what
// keep returns only needs to be valid until the next. A kept entry keeps its
// other fields, except that Sum follows the data.
//
// Neighbours are merged while they fit in one segment. Each resulting segment
// replaces its sources atomically, oldest first, so after an error or a crash a
// prefix of the work is done. A segment that needs no change is not written.
//
// Appends and reads go on meanwhile. If DropHead or DropTail takes entries that
// Rewrite is working on, it stops with an error and can be called again.
func (l *Log) Rewrite(ctx context.Context, from, before uint64, keep func(Entry) (data []byte, ok bool, err error)) error {
	l.rewriteMu.Lock()
	defer l.rewriteMu.Unlock()

	l.mu.Lock()
	err, limit := l.writableLocked(), l.limits.SegmentBytes
	var sources []source
	for _, s := range l.segments[:sealedThrough(l.segments, before)] {
		if s.FirstIndex >= from {
			sources = append(sources, source{s, s.summary})
		}
	}
	l.mu.Unlock()

	for err == nil && len(sources) > 0 {
		m := merge{log: l, ctx: ctx, keep: keep}
		err = m.run(sources, limit)
		sources = sources[len(m.sources):]
	}
	if errors.Is(err, errRetired) {
		return errSegmentsDropped
	}
	return err
}

// source is a segment as it was when a rewrite began.
type source struct {
	segment *segment
	summary
}

// merge turns a run of segments into one.
type merge struct {
	log     *Log
	ctx     context.Context
	keep    func(Entry) ([]byte, bool, error)
	sources []source
	out     *builder // nil while the result is the first source, unchanged
}

// run takes as many of the candidates as fit in limit bytes, and at least one.
func (m *merge) run(candidates []source, limit int64) (err error) {
	for _, src := range candidates {
		if len(m.sources) > 0 && m.size() > 0 && m.size()+src.End.Position > limit {
			break
		}
		if err = m.add(src); err != nil {
			break
		}
	}
	if m.out == nil {
		return err
	}
	if err == nil {
		first, last := m.sources[0], m.sources[len(m.sources)-1]
		err = m.out.finish(first.End.FirstAppendedAt, &last.End)
	}
	if err = errors.Join(err, m.out.file.Close()); err != nil {
		return errors.Join(err, m.log.removeSegments(m.out.segment))
	}
	return m.log.replace(m.sources, m.out.segment)
}

func (m *merge) size() int64 {
	if m.out == nil {
		return m.sources[0].End.Position
	}
	return m.out.segment.End.Position
}

func (m *merge) add(src source) error {
	if len(m.sources) > 0 {
		if err := m.begin(m.size()); err != nil {
			return err
		}
	}
	m.sources = append(m.sources, src)
	position := int64(0)
	return m.log.scanAll(src.segment, src.End.Position, func(old *storedEntry) error {
		start := position
		position += old.storedBytes()
		if err := m.interrupted(); err != nil {
			return err
		}
		data, ok, err := m.keep(old.Entry)
		if err != nil {
			return err
		}
		if ok && bytes.Equal(data, old.Data) {
			if m.out == nil {
				return nil
			}
			return m.out.add(old)
		}
		changed := storedEntry{Entry: old.Entry, rewritten: true}
		changed.Data, changed.Sum = data, Checksum(data)
		// The new checksum would hide damage done to the file since the scan's check.
		if Checksum(old.Data) != old.Sum {
			return m.log.damaged(fileName(src.ID, dataSuffix), "the data of entry %d changed while it was read", old.Index)
		}
		if err := m.begin(start); err != nil || !ok {
			return err
		}
		return m.out.add(&changed)
	})
}

// begin starts the output, unless it has been started, with the unchanged first
// bytes of the first source.
func (m *merge) begin(unchanged int64) (err error) {
	if m.out != nil {
		return nil
	}
	first := m.sources[0]
	if m.out, err = m.log.newBuilder(first.FirstIndex, first.FirstOffset); err != nil {
		return err
	}
	return m.log.scanAll(first.segment, unchanged, func(e *storedEntry) error {
		if err := m.interrupted(); err != nil {
			return err
		}
		return m.out.add(e)
	})
}

func (m *merge) interrupted() error {
	if err := m.ctx.Err(); err != nil {
		return err
	}
	return m.log.writable()
}

// replace commits a merged segment in place of its sources, or deletes it.
func (l *Log) replace(sources []source, merged *segment) error {
	l.manifestMu.Lock()
	defer l.manifestMu.Unlock()
	if err := l.writable(); err != nil {
		return errors.Join(err, l.removeSegments(merged))
	}
	first := slices.Index(l.segments, sources[0].segment)
	end := first + len(sources)
	unchanged := func(s *segment, src source) bool { return s == src.segment && s.End == src.End }
	if first < 0 || end >= len(l.segments) || !slices.EqualFunc(l.segments[first:end], sources, unchanged) {
		return errors.Join(errSegmentsDropped, l.removeSegments(merged))
	}

	replaced := l.segments[first:end]
	segments := slices.Concat(l.segments[:first], []*segment{merged}, l.segments[end:])
	if err := l.commit(summaries(segments[:len(segments)-1]), l.last(), merged); err != nil {
		return err
	}
	l.mu.Lock()
	l.setSegments(segments)
	l.mu.Unlock()
	return l.removeSegments(replaced...)
}
