package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/edsrzf/mmap-go"
	"golang.org/x/sys/unix"
)

// OS is the operating system's file system.
var OS FS = osFS{}

// maxVectors is IOV_MAX on Linux and macOS.
const maxVectors = 1024

var openFlags = [...]int{
	ReadOnly:  os.O_RDONLY,
	ReadWrite: os.O_RDWR,
	Create:    os.O_RDWR | os.O_CREATE | os.O_TRUNC,
}

type osFS struct{}

func (osFS) Open(path string, mode Mode) (File, error) {
	var f *os.File
	err := takeDescriptor(func() (err error) {
		f, err = os.OpenFile(path, openFlags[mode], 0o640)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &osFile{File: f, fd: int(f.Fd())}, nil
}

func (osFS) Mkdir(dir string) error       { return os.Mkdir(dir, 0o750) }
func (osFS) Rename(from, to string) error { return os.Rename(from, to) }
func (osFS) RemoveAll(path string) error {
	return withDescriptor(func() error { return os.RemoveAll(path) })
}

func (osFS) ReadDir(dir string) ([]string, error) {
	var entries []os.DirEntry
	err := withDescriptor(func() (err error) {
		entries, err = os.ReadDir(dir)
		return err
	})
	if err != nil {
		return nil, err
	}
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names, nil
}

func (osFS) SyncDir(dir string) error {
	return withDescriptor(func() error {
		d, err := os.Open(dir)
		if err != nil {
			return err
		}
		return errors.Join(d.Sync(), d.Close())
	})
}

func (osFS) CommitBolt(_ string, commit func() error) error { return commit() }

func (osFS) Free(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return int64(stat.Bavail) * int64(stat.Bsize), nil
}

type osFile struct {
	*os.File
	fd int
}

func (f *osFile) Close() error {
	err := f.File.Close()
	if !errors.Is(err, fs.ErrClosed) {
		giveDescriptor()
	}
	return err
}

func (f *osFile) WritevAt(bufs [][]byte, pos int64) error {
	for written := 0; ; {
		for len(bufs) > 0 && written >= len(bufs[0]) {
			written -= len(bufs[0])
			bufs = bufs[1:]
		}
		if len(bufs) == 0 {
			return nil
		}
		bufs[0] = bufs[0][written:]

		var err error
		written, err = pwritev(f.fd, bufs[:min(len(bufs), maxVectors)], pos)
		switch {
		case err == unix.EINTR:
			written = 0
		case err != nil:
			return f.wrap("write", err)
		case written == 0:
			return f.wrap("write", io.ErrShortWrite)
		}
		pos += int64(written)
	}
}

func (f *osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f *osFile) MapAt(pos int64, length int) (Mapping, error) {
	region, err := mmap.MapRegion(f.File, length, mmap.RDONLY, 0, pos)
	return Mapping(region), f.wrap("map", err)
}

func (f *osFile) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: f.Name(), Err: err}
}
