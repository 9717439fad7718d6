package log

import (
	"errors"
	"slices"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// Salvage prepares for Open a log whose files were copied one by one while it was in use, so that
// each is from a different moment. It keeps all that the log held when the copying began, except
// what DropHead has deleted since, or else gives ErrDamaged.
//
// It treats damage in the last segment as a torn tail, so call it only on such a copy.
func Salvage(cfg Config) error {
	l := newLog(cfg)
	defer l.releaseFiles()
	names, err := l.fs.ReadDir(l.dir)
	if err != nil || !slices.Contains(names, manifestName) {
		return nil // Open says what is wrong
	}
	m, err := l.readManifest()
	if err != nil {
		return err
	}
	l.salt = m.salt
	copied, _, err := l.readMark()
	if err != nil && !errors.Is(err, ErrDamaged) {
		return err
	}
	if m.segments, err = l.copiedSegments(m.segments, names, copied.Head); err != nil {
		return err
	}

	// The mark and the index may tell of entries that came after the segment was copied.
	last := m.segments[len(m.segments)-1]
	if !slices.Contains(names, fileName(last.ID, dataSuffix)) {
		if err := vfs.WriteFile(l.fs, l.path(fileName(last.ID, dataSuffix)), nil); err != nil {
			return err
		}
	}
	if err := l.fs.RemoveAll(l.path(fileName(last.ID, indexSuffix))); err != nil {
		return err
	}
	if err := vfs.WriteFile(l.fs, l.path(manifestName), m.encode()); err != nil {
		return err
	}
	l.mark = mark{Segment: last.ID, NextIndex: last.FirstIndex, Head: m.segments[0].FirstIndex}
	if err := l.createMark(); err != nil {
		return err
	}
	return l.fs.SyncDir(l.dir)
}

// copiedSegments returns the run of the listed segments that the copy holds. It ends
// with the one that was growing when it was copied, or that came after all that were.
func (l *Log) copiedSegments(listed []summary, names []string, head uint64) ([]summary, error) {
	first := 0
	for i, s := range listed {
		name := fileName(s.ID, dataSuffix)
		size, present := int64(0), slices.Contains(names, name)
		if present {
			var err error
			if size, err = l.dataSize(s.ID); err != nil {
				return nil, err
			}
		}
		later := listed[i+1:]
		laterPresent := slices.ContainsFunc(later, func(s summary) bool { return slices.Contains(names, fileName(s.ID, dataSuffix)) })
		switch {
		case present && size >= s.End.Position:
		case len(later) > 0 && s.End.NextIndex <= head && laterPresent:
			first = i + 1
		case len(later) > 0 && (s.End.IntactIndex > s.FirstIndex || s.ID > later[0].ID), !present && (laterPresent || i == first):
			return nil, l.damaged(name, "the copy lacks it, since it was rewritten or deleted while the folder was being copied")
		default:
			return append(listed[first:i:i], emptySummary(s.ID, s.FirstIndex, s.FirstOffset)), nil
		}
	}
	return listed[first:], nil
}
