package faultfs

import (
	"bytes"
	"io/fs"
	"os"
	"syscall"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

type file struct {
	fs    *FS
	real  vfs.File
	node  *node
	path  string
	boots int
}

// Open implements vfs.FS.
func (f *FS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	kind := Read
	if mode == vfs.Create {
		kind = Create
	}
	opened := &file{fs: f, path: path}
	err := f.do(Op{kind, path}, func() (err error) {
		_, err = os.Lstat(path)
		emptying := mode == vfs.Create && err == nil
		if emptying {
			mode = vfs.ReadWrite
		}
		if opened.real, err = vfs.OS.Open(path, mode); err != nil {
			return err
		}
		at := f.resolve(path)
		if mode == vfs.Create {
			f.born(at)
		}
		opened.node, opened.boots = at.node(), f.boots
		if emptying {
			return opened.apply(change{truncate: true})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return opened, nil
}

func (f *file) alive(run func() error) func() error {
	return func() error {
		if f.boots != f.fs.boots {
			return ErrPowerCut
		}
		return run()
	}
}

func (f *file) do(kind Kind, run func() error) error {
	return f.fs.do(Op{kind, f.path}, f.alive(run))
}

// apply makes a change to the real file, and remembers how to undo it.
func (f *file) apply(c change) (err error) {
	if c.oldSize, err = f.real.Size(); err != nil {
		return err
	}
	end := min(c.oldSize, c.end())
	if c.truncate {
		end = c.oldSize
	}
	if end > c.pos {
		c.old = make([]byte, end-c.pos)
		if _, err := f.real.ReadAt(c.old, c.pos); err != nil {
			return err
		}
	}
	if c.truncate {
		err = f.real.Truncate(c.pos)
	} else {
		_, err = f.real.WriteAt(c.data, c.pos)
	}
	if err != nil {
		return err
	}
	f.node.pending = append(f.node.pending, c)
	if !f.node.listed {
		f.node.listed = true
		f.fs.written = append(f.fs.written, f.node)
	}
	return nil
}

func (f *file) write(data []byte, pos int64) (n int, err error) {
	err = f.do(Write, func() error {
		size, err := f.real.Size()
		if err != nil {
			return err
		}
		var refused error
		if len(data) > 0 && !f.fs.grow(pos+int64(len(data))-size) {
			data = data[:f.fs.random.IntN(len(data))]
			refused = &fs.PathError{Op: "write", Path: f.path, Err: syscall.ENOSPC}
		}
		if err := f.apply(change{extent: extent{pos, data}}); err != nil {
			return err
		}
		n = len(data)
		return refused
	})
	return n, err
}

func (f *file) WriteAt(data []byte, pos int64) (int, error) { return f.write(bytes.Clone(data), pos) }

func (f *file) WritevAt(bufs [][]byte, pos int64) error {
	_, err := f.write(bytes.Join(bufs, nil), pos)
	return err
}

func (f *file) Truncate(size int64) error {
	return f.do(Truncate, func() error {
		if !f.fs.allocated[f.path] {
			return f.apply(change{extent: extent{pos: size}, truncate: true})
		}
		if before, err := f.real.Size(); err == nil && f.fs.full {
			f.fs.room += max(0, before-size)
		}
		return f.real.Truncate(size)
	})
}

// Allocate leaves a hole in the real file. The size of such a file survives a power cut.
func (f *file) Allocate(pos, length int64) error {
	return f.do(Write, func() error {
		f.fs.allocated[f.path] = true
		size, err := f.real.Size()
		if err != nil || pos+length <= size {
			return err
		}
		if !f.fs.grow(pos + length - size) {
			return &fs.PathError{Op: "allocate", Path: f.path, Err: syscall.ENOSPC}
		}
		return f.real.Truncate(pos + length)
	})
}

func (f *file) Sync() error {
	return f.fs.doOr(Op{Sync, f.path}, f.alive(func() error {
		f.node.synced()
		return nil
	}), f.node.syncFailed)
}

func (f *file) ReadAt(p []byte, pos int64) (n int, err error) {
	err = f.do(Read, func() error {
		n, err = f.real.ReadAt(p, pos)
		return err
	})
	return n, err
}

func (f *file) Size() (size int64, err error) {
	err = f.do(Read, func() error {
		size, err = f.real.Size()
		return err
	})
	return size, err
}

func (f *file) MapAt(pos int64, length int) (m vfs.Mapping, err error) {
	err = f.do(Read, func() error {
		m, err = f.real.MapAt(pos, length)
		return err
	})
	return m, err
}

func (f *file) Reserve(_, _ int64) {}

func (f *file) Close() error { return f.real.Close() }
