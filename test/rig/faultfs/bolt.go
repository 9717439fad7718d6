package faultfs

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"syscall"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// A Bolt file starts with two meta pages, of which each commit writes one.
const (
	boltPageBytes = 4096
	boltMetaBytes = 2 * boltPageBytes
)

// CoverBolt extends all faults to the commits in Bolt files, at the cost of reading the
// file twice for each. The commit that creates a file still counts as synced.
func (f *FS) CoverBolt() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.coversBolt = true
}

// CommitBolt implements vfs.FS. It lets the commit happen, takes it back, and
// repeats it in Bolt's order: the data pages, a sync, the meta page, a sync.
func (f *FS) CommitBolt(path string, commit func() error) error {
	f.mu.Lock()
	covered := f.coversBolt
	f.mu.Unlock()
	if !covered {
		return commit()
	}
	opened, err := f.Open(path, vfs.ReadWrite)
	if errors.Is(err, fs.ErrNotExist) {
		return commit()
	} else if err != nil {
		return err
	}
	defer opened.Close()
	target := opened.(*file)
	images := boltImages.Get().(*[2][]byte)
	defer boltImages.Put(images)
	if images[0], err = readInto(images[0], target.real); err != nil {
		return err
	}
	if err := commit(); err != nil {
		return err
	}
	if images[1], err = readInto(images[1], target.real); err != nil {
		return err
	}
	images[0] = append(images[0], make([]byte, max(0, len(images[1])-len(images[0])))...)
	before, after := images[0], images[1]

	var meta, data []extent
	var fresh int64 // bytes of pages that were holes
	for pos := int64(0); pos+boltPageBytes <= int64(len(after)); pos += boltPageBytes {
		old, page := before[pos:][:boltPageBytes], extent{pos, after[pos:][:boltPageBytes]}
		// A commit that is tried again may write what the page cache has kept of the first attempt.
		if bytes.Equal(old, page.data) && (pos < boltMetaBytes || !target.isStale(page)) {
			continue
		}
		if _, err := target.real.WriteAt(old, pos); err != nil {
			return err
		}
		if !slices.ContainsFunc(old, func(b byte) bool { return b != 0 }) {
			fresh += boltPageBytes
		}
		if pos < boltMetaBytes {
			meta = append(meta, page)
		} else {
			data = append(data, page)
		}
	}
	f.mu.Lock()
	fits := f.grow(fresh)
	f.mu.Unlock()
	if !fits {
		return &fs.PathError{Op: "write", Path: path, Err: syscall.ENOSPC}
	}
	for _, pages := range [][]extent{data, meta} {
		for _, page := range pages {
			if _, err := target.WriteAt(page.data, page.pos); err != nil {
				return err
			}
		}
		if err := target.Sync(); err != nil {
			return err
		}
	}
	return nil
}

// boltImages holds buffers for a file before and after a commit.
var boltImages = sync.Pool{New: func() any { return new([2][]byte) }}

func readInto(buffer []byte, f vfs.File) ([]byte, error) {
	size, err := f.Size()
	if err != nil {
		return buffer, err
	}
	buffer = slices.Grow(buffer[:0], int(size))[:size]
	_, err = f.ReadAt(buffer, 0)
	return buffer, err
}

// isStale reports whether a failed sync has left a part of e unwritten.
func (f *file) isStale(e extent) bool {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	if len(f.node.stale) == 0 {
		return false
	}
	for sector := range e.sectors() {
		if f.node.stale[sector] != nil {
			return true
		}
	}
	return false
}
