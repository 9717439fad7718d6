package vfs

import (
	"errors"
	"io"
	iofs "io/fs"
	"path/filepath"
	"syscall"
)

// TempSuffix ends the name of the file that WriteFile fills before it renames
// it. A crash can leave one behind; the next WriteFile of that path reuses it.
const TempSuffix = ".tmp"

// MkdirAll makes dir and any missing parents. They are durable on return.
func MkdirAll(fs FS, dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	if parent == dir {
		return nil
	}
	err := fs.Mkdir(dir)
	if errors.Is(err, iofs.ErrNotExist) {
		if err := MkdirAll(fs, parent); err != nil {
			return err
		}
		err = fs.Mkdir(dir)
	}
	if errors.Is(err, iofs.ErrExist) {
		// Its maker may not have synced it yet. A parent that this process
		// cannot read, or on a read-only file system that has no syncs, is not one
		// in which it makes folders.
		err = fs.SyncDir(parent)
		if errors.Is(err, iofs.ErrPermission) || errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS) {
			return nil
		}
		return err
	}
	if err != nil {
		return err
	}
	return fs.SyncDir(parent)
}

// WriteFile atomically replaces the file at path. It is durable on return.
// After an error or a crash, the file has either its old or its new contents.
func WriteFile(fs FS, path string, data []byte) error {
	if err := Replace(fs, path, data); err != nil {
		return err
	}
	return fs.SyncDir(filepath.Dir(path))
}

// Replace is WriteFile without the final SyncDir, for callers that must tell a
// file that was not replaced from one that was, but perhaps not durably.
func Replace(fs FS, path string, data []byte) error {
	temp := path + TempSuffix
	f, err := fs.Open(temp, Create)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = fs.Rename(temp, path)
	}
	if err != nil {
		_ = fs.RemoveAll(temp)
	}
	return err
}

// SyncFile syncs a file that is not open.
func SyncFile(fs FS, path string) error {
	f, err := fs.Open(path, ReadWrite)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// ReadFile returns a file's contents. A missing file gives fs.ErrNotExist.
func ReadFile(fs FS, path string) ([]byte, error) {
	f, err := fs.Open(path, ReadOnly)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	n, err := f.ReadAt(data, 0)
	if err != nil && err != io.EOF {
		return nil, err
	}
	return data[:n], nil
}
