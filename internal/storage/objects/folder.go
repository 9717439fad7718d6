package objects

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/raftwood/raftwood/internal/storage/objects/internal/loan"
	"github.com/raftwood/raftwood/internal/storage/vfs"
)

const (
	// uploadsDir, in the root, holds files until they are whole. It is never removed, so if it
	// goes missing, the root is no longer the folder that it was.
	uploadsDir = ".uploads"
	// maxFolderSteps bounds the threads and descriptors that a file system which hangs can hold.
	maxFolderSteps = 32
	// folderStepTimeout allows an object of MaxBytes less than half a megabyte a second.
	folderStepTimeout = 5 * time.Minute
)

var errFolderHangs = fmt.Errorf("the file system has not answered for %v", folderStepTimeout)

// Folder returns the store whose objects are the files below dir. While dir is missing, every
// call fails. Any number of processes may share it.
func Folder(dir string) Store {
	return &folder{root: dir, steps: make(chan struct{}, maxFolderSteps), pageNames: 1 << 14}
}

// Create makes the root of a store that is a folder, if it is missing. It does nothing to other stores.
func Create(ctx context.Context, store Store) error {
	f, ok := store.(*folder)
	if !ok {
		return nil
	}
	return f.step(ctx, func(context.Context) error { return cmp.Or(vfs.MkdirAll(vfs.OS, f.root), f.checkRoot()) })
}

// folder does not open files through vfs, whose descriptors are for the logs: a store
// that hangs would keep them.
type folder struct {
	root      string
	steps     chan struct{} // has an item for each step that runs
	pageNames int           // of one folder, that a listing holds at a time
	used      atomic.Bool   // uploadsDir has been seen

	mu      sync.Mutex
	durable map[string]uint64 // folders whose whole path is synced, with their vfs Birth
	tidied  time.Time         // when uploadsDir was last cleared of old files
}

func (f *folder) String() string { return f.root }

func (f *folder) path(key string) string { return filepath.Join(f.root, filepath.FromSlash(key)) }

// step runs work in another goroutine, since nothing interrupts a system call on a network
// file system that hangs. After an error work may still be running, so the caller must
// not look at what it writes.
func (f *folder) step(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, folderStepTimeout, errFolderHangs)
	defer cancel()
	select {
	case f.steps <- struct{}{}:
		done := make(chan error, 1)
		go func() {
			defer func() { <-f.steps }()
			if ctx.Err() == nil {
				done <- work(ctx)
			}
		}()
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
		}
	case <-ctx.Done():
	}
	return fmt.Errorf("object store %s: %w", f.root, context.Cause(ctx))
}

// checkRoot keeps a root that is missing or unmounted from passing for an empty store.
func (f *folder) checkRoot() error {
	used := f.used.Load()
	_, err := os.Stat(f.path(uploadsDir))
	if err == nil {
		f.used.Store(true)
	}
	if !absent(err) {
		return err
	}
	switch info, err := os.Stat(f.root); {
	case absent(err):
		return fmt.Errorf("the object store's folder %s does not exist", f.root)
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("the object store %s is not a folder", f.root)
	case used:
		return fmt.Errorf("the object store's folder %s has been unmounted or emptied: it no longer has %s", f.root, uploadsDir)
	}
	return nil
}

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// read runs use, as a step, on an object's file.
func (f *folder) read(ctx context.Context, key string, use func(file *os.File, size int64) error) error {
	return f.step(ctx, func(context.Context) error {
		if err := f.checkRoot(); err != nil {
			return err
		}
		file, err := os.OpenFile(f.path(key), os.O_RDONLY|syscall.O_NONBLOCK, 0) // a pipe would block
		if err == nil {
			defer file.Close()
			info, err := file.Stat()
			if err != nil {
				return err
			}
			if info.Mode().IsRegular() {
				return use(file, info.Size())
			}
		} else if !absent(err) {
			return err
		}
		return cmp.Or(f.checkRoot(), fmt.Errorf("%s: %w", f.path(key), ErrNotFound))
	})
}

func (f *folder) Get(ctx context.Context, key string) ([]byte, error) {
	if err := CheckKey(key); err != nil {
		return nil, err
	}
	var data []byte
	err := f.read(ctx, key, func(file *os.File, size int64) error {
		if err := CheckSize(key, size); err != nil {
			return err
		}
		data = make([]byte, size)
		if _, err := io.ReadFull(file, data); err != nil {
			return fmt.Errorf("reading object %s: %w", key, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}

func (f *folder) ReadAt(ctx context.Context, key string, into []byte, position int64) error {
	if err := CheckRead(key, into, position); err != nil || len(into) == 0 {
		return err
	}
	lent, length := loan.Of(into), int64(len(into))
	defer lent.End()
	return f.read(ctx, key, func(file *os.File, size int64) error {
		if position+length <= size {
			if n, err := copyThrough(lent, io.NewSectionReader(file, position, length)); err != nil || n == length {
				return err
			}
		}
		return fmt.Errorf("%s ends before byte %d: %w", file.Name(), position+length, io.ErrUnexpectedEOF)
	})
}

// A copyBuffer stands between system calls and a loan, and fits the processor's cache.
type copyBuffer [256 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

func copyThrough(to io.Writer, from io.Reader) (int64, error) {
	buffer := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{to}, from, buffer[:]) // a file's ReadFrom would ignore the buffer
}
