package log

import "github.com/raftwood/raftwood/internal/vfs"

// ShedIndexes deletes a log's index files, oldest first, until it has freed so many bytes
// or has none left, and returns the bytes. It is for a disk that has no other room. The
// log may be open: a search that misses an index rebuilds it.
func ShedIndexes(cfg Config, bytes int64) (freed int64) {
	l := newLog(cfg)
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
