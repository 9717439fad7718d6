package objects

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// Folder returns the store whose objects are the files below dir.
func Folder(dir string) Store { return folder(dir) }

type folder string

func (f folder) String() string { return string(f) }

func (f folder) path(key string) string { return filepath.Join(string(f), filepath.FromSlash(key)) }

func notFound(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %w", ErrNotFound, err)
	}
	return err
}

func (f folder) Put(_ context.Context, key string, data []byte) error {
	dir := filepath.Dir(f.path(key))
	if err := vfs.MkdirAll(vfs.OS, dir); err != nil {
		return err
	}
	temp := filepath.Join(dir, "."+rand.Text())
	defer os.Remove(temp)
	if err := os.WriteFile(temp, data, 0o600); err != nil {
		return err
	}
	if err := vfs.SyncFile(vfs.OS, temp); err != nil {
		return err
	}
	if err := os.Rename(temp, f.path(key)); err != nil {
		return err
	}
	return vfs.OS.SyncDir(dir)
}

func (f folder) Get(_ context.Context, key string) ([]byte, error) {
	data, err := os.ReadFile(f.path(key))
	return data, notFound(err)
}

func (f folder) ReadAt(_ context.Context, key string, into []byte, position int64) error {
	file, err := os.Open(f.path(key))
	if err != nil {
		return notFound(err)
	}
	defer file.Close()
	if _, err = file.ReadAt(into, position); err == io.EOF {
		return fmt.Errorf("%s: %w", key, io.ErrUnexpectedEOF)
	}
	return err
}

func (f folder) List(_ context.Context, prefix, after string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		f.walk(prefix[:strings.LastIndex(prefix, "/")+1], prefix, after, yield)
	}
}

// walk lists below dir, which is empty or ends in a slash. It returns false once the listing has ended.
func (f folder) walk(dir, prefix, after string, yield func(Object, error) bool) bool {
	entries, err := os.ReadDir(f.path(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		yield(Object{}, err)
		return false
	}
	keyOf := func(e fs.DirEntry) string {
		if e.IsDir() {
			return dir + e.Name() + "/"
		}
		return dir + e.Name()
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(keyOf(a), keyOf(b)) })
	for _, e := range entries {
		switch key := keyOf(e); {
		case e.Name()[0] == '.' || !strings.HasPrefix(key, prefix):
		case e.IsDir():
			if !f.walk(key, prefix, after, yield) {
				return false
			}
		case key > after:
			info, err := e.Info()
			if errors.Is(err, fs.ErrNotExist) {
				continue
			} else if err != nil {
				yield(Object{}, err)
				return false
			}
			if !yield(Object{Key: key, Bytes: info.Size(), Modified: info.ModTime()}, nil) {
				return false
			}
		}
	}
	return true
}

func (f folder) Delete(_ context.Context, keys ...string) error {
	for _, key := range keys {
		if err := vfs.OS.RemoveAll(f.path(key)); err != nil {
			return err
		}
	}
	return nil
}

// Create makes the root of a store that is a folder, if it is missing. It does nothing to other stores.
func Create(_ context.Context, store Store) error {
	if f, ok := store.(folder); ok {
		return vfs.MkdirAll(vfs.OS, string(f))
	}
	return nil
}
