package log

import "github.com/raftwood/raftwood/internal/storage/vfs"

// Shed frees disk space by deleting what a log can rebuild, until it has freed so many bytes or has
// nothing left, and returns the bytes freed. It is for a disk that has no other room. The log may
// be open: a search rebuilds a missing index, and the mark works with one block.
func Shed(cfg Config, bytes int64) (freed int64) {
	l := newLog(cfg)
	if freed = l.shedIndexes(bytes); freed < bytes && l.shedMarkBlock() {
		freed += blockBytes
	}
	return freed
}

func (l *Log) shedIndexes(bytes int64) (freed int64) {
	names, _ := l.fs.ReadDir(l.dir) // what cannot be read frees nothing
	for _, name := range names {
		if _, ok := parseFileName(name, indexSuffix); !ok || freed >= bytes {
			continue
		}
		f, err := l.fs.Open(l.path(name), vfs.ReadOnly)
		if err != nil {
			continue
		}
		size, _ := f.Size()
		if _ = f.Close(); l.fs.RemoveAll(l.path(name)) == nil {
			freed += max(size, blockBytes)
		}
	}
	// A file keeps its blocks for as long as it is mapped.
	for n := l.cache.mappings.limit; freed > 0 && n > 0 && l.cache.mappings.closeOldest(); n-- {
	}
	return freed
}

// shedMarkBlock cuts off the mark's second block, if both are sound. The first copy may
// be one write behind, as after a power cut, and has the same head.
func (l *Log) shedMarkBlock() bool {
	m, err := l.readManifest()
	if err != nil {
		return false
	}
	l.salt = m.salt
	if _, unsound, err := l.readMark(); err != nil || len(unsound) > 0 {
		return false
	}
	f, err := l.openExisting(markName)
	if err != nil {
		return false
	}
	defer f.Close()
	return f.Truncate(shortStride+markBytes) == nil
}
