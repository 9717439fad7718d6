package log

import (
	"slices"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// Open opens the log in cfg.Dir. It replays the journal and trims a torn tail, and all
// that it keeps is durable on return. If there is no log, the error is fs.ErrNotExist.
//
// It checks that every segment is there in full, and the contents of the log's
// tail; ErrDamaged says that synced data is lost. Reads and Verify check the rest.
func Open(cfg Config) (*Log, error) {
	if err := Replay(cfg); err != nil {
		return nil, err
	}
	l := newLog(cfg)
	if err := l.open(); err != nil {
		l.releaseFiles()
		return nil, err
	}
	return l, nil
}

func (l *Log) open() error {
	names, err := l.fs.ReadDir(l.dir)
	if err != nil {
		return err
	}
	unsoundMarks, err := l.loadSegments(names)
	if err != nil {
		return err
	}
	synced, err := l.recoverTail()
	if err != nil || l.readOnly {
		return err
	}
	// A process that was killed may have left its last manifest unsynced.
	if err := l.fs.SyncDir(l.dir); err != nil {
		return err
	}
	if err := l.repairMark(unsoundMarks); err != nil {
		return err
	}
	if err := l.secureTail(synced); err != nil {
		return err
	}
	return l.removeStrays(names)
}

func (l *Log) loadSegments(names []string) (unsoundMarks []int64, err error) {
	m, err := l.readManifest()
	if missing(err) {
		if used, err := l.usedBefore(names); err != nil {
			return nil, err
		} else if used {
			return nil, l.damaged(manifestName, "the file is missing")
		}
	}
	if err != nil {
		return nil, err
	}
	l.salt = m.salt
	if l.mark, unsoundMarks, err = l.readMark(); err != nil {
		return nil, err
	}

	segments := make([]*segment, len(m.segments))
	for i, s := range m.segments {
		segments[i] = &segment{summary: s}
		l.nextID = max(l.nextID, s.ID+1)
	}
	l.setSegments(slices.Delete(segments, 0, sealedThrough(segments, l.mark.Head)))
	if l.mark.Segment > l.last().ID || l.mark.Head > l.segments[0].FirstIndex {
		return nil, l.damaged(manifestName, "it is older than the mark")
	}
	for _, s := range l.segments[:len(l.segments)-1] {
		size, err := l.dataSize(s.ID)
		if err != nil {
			return nil, err
		}
		if size < s.End.Position {
			return nil, l.cutOff(s.ID, size, s.End.Position)
		}
	}
	return unsoundMarks, nil
}

func (l *Log) cutOff(id uint64, size, synced int64) error {
	return l.damaged(fileName(id, dataSuffix), "the file has %d bytes, but %d were synced", size, synced)
}

// removeStrays deletes what an interrupted roll, drop or rewrite left behind.
func (l *Log) removeStrays(names []string) error {
	live := make(map[uint64]bool, len(l.segments))
	for _, s := range l.segments {
		live[s.ID] = true
	}
	strays := slices.DeleteFunc(names, func(name string) bool {
		for _, suffix := range []string{dataSuffix, indexSuffix} {
			if id, ok := parseFileName(name, suffix); ok {
				return live[id]
			}
		}
		return name != manifestName+vfs.TempSuffix
	})
	if len(strays) == 0 {
		return nil
	}
	// Make the mark durable first: its head may be what makes these files strays. Both copies are
	// written again, since after a failed sync the kernel may serve a head that no later sync stores.
	for range 2 {
		if err := l.writeMark(); err != nil && !vfs.NoSpace(err) {
			return err
		}
	}
	if err := l.syncMark(); err != nil {
		return err
	}
	for _, name := range strays {
		if err := l.fs.RemoveAll(l.path(name)); err != nil {
			return err
		}
	}
	// Their ids may now be used again, so they must not come back.
	return l.fs.SyncDir(l.dir)
}
