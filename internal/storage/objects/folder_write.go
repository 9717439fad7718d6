package objects

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/raftwood/raftwood/internal/storage/objects/internal/loan"
	"github.com/raftwood/raftwood/internal/storage/vfs"
)

const (
	// abandonedAfter is the age at which a file in uploadsDir is taken to be left by a crash.
	// Removing one that is still in use only fails its Put.
	abandonedAfter = time.Hour
	// maxDurable bounds the folders that are remembered as synced.
	maxDurable = 4096
	// maxRenames bounds the tries of a Put whose new folder a Delete keeps removing.
	maxRenames = 100
	// filesPerStep is how many files one step deletes or describes.
	filesPerStep = 256
)

// Put syncs a file in uploadsDir, renames it, and syncs the folders on its path.
func (f *folder) Put(ctx context.Context, key string, data []byte) error {
	if err := cmp.Or(CheckKey(key), CheckSize(key, int64(len(data)))); err != nil {
		return err
	}
	lent := loan.Of(data)
	defer lent.End()
	return f.step(ctx, func(ctx context.Context) error {
		file, err := f.newUpload()
		if err != nil {
			return err
		}
		err = cmp.Or(fill(file, lent), context.Cause(ctx))
		if err == nil {
			err = f.rename(file.Name(), key)
		}
		if err != nil {
			_ = os.Remove(file.Name())
			return err
		}
		return f.syncPath(path.Dir(key))
	})
}

func (f *folder) newUpload() (*os.File, error) {
	if err := f.checkRoot(); err != nil {
		return nil, err
	}
	if !f.used.Load() {
		if err := f.makeDirs(uploadsDir); err != nil {
			return nil, err
		}
		f.used.Store(true)
	}
	file, err := os.CreateTemp(f.path(uploadsDir), "")
	if err == nil {
		f.tidy(file)
	}
	return file, err
}

// tidy removes abandoned uploads, now and then. The newest gives the time by the store's clock.
func (f *folder) tidy(newest *os.File) {
	f.mu.Lock()
	due := time.Since(f.tidied) > abandonedAfter
	if due {
		f.tidied = time.Now()
	}
	f.mu.Unlock()
	if !due {
		return
	}
	now, err := newest.Stat()
	if err != nil {
		return
	}
	entries, _ := os.ReadDir(f.path(uploadsDir))
	for _, e := range entries {
		if info, err := e.Info(); err == nil && now.ModTime().Sub(info.ModTime()) > abandonedAfter {
			_ = os.Remove(f.path(uploadsDir + "/" + e.Name()))
		}
	}
}

func fill(file *os.File, from io.Reader) error {
	_, err := copyThrough(file, from)
	if err == nil {
		err = file.Sync()
	}
	return cmp.Or(err, file.Close())
}

func (f *folder) rename(upload, key string) error {
	err := os.Rename(upload, f.path(key))
	for tries := 1; errors.Is(err, fs.ErrNotExist) && tries < maxRenames; tries++ {
		if _, err := os.Stat(upload); err != nil {
			return cmp.Or(f.checkRoot(), err)
		}
		f.mu.Lock()
		delete(f.durable, path.Dir(key)) // a birth time is too coarse to tell a folder that is made again at once
		f.mu.Unlock()
		if err = f.makeDirs(path.Dir(key)); err == nil {
			err = os.Rename(upload, f.path(key))
		}
	}
	return err
}

// makeDirs makes the folders of a path below the root, but never the root.
func (f *folder) makeDirs(dir string) error {
	at := ""
	for part := range strings.SplitSeq(dir, "/") {
		at = path.Join(at, part)
		if err := os.Mkdir(f.path(at), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// syncPath syncs dir, and the first time also the folders above it, since whoever made
// dir may not have got that far.
func (f *folder) syncPath(dir string) error {
	birth, birthErr := vfs.OS.Birth(f.path(dir))
	f.mu.Lock()
	synced, known := f.durable[dir]
	f.mu.Unlock()
	if birthErr == nil && known && synced == birth {
		return f.syncDir(dir)
	}
	for at := dir; ; at = path.Dir(at) {
		if err := f.syncDir(at); err != nil {
			return err
		}
		if at == "." {
			break
		}
	}
	if birthErr == nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.durable == nil || len(f.durable) >= maxDurable {
			f.durable = map[string]uint64{}
		}
		f.durable[dir] = birth
	}
	return nil
}

// syncDir accepts that a Delete has removed dir.
func (f *folder) syncDir(dir string) error {
	d, err := os.OpenFile(f.path(dir), os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if absent(err) {
		return f.checkRoot()
	} else if err != nil {
		return err
	}
	return cmp.Or(d.Sync(), d.Close())
}

// Delete is durable on return, and removes the folders that it leaves empty.
func (f *folder) Delete(ctx context.Context, keys ...string) error {
	if err := CheckKey(keys...); err != nil {
		return err
	}
	for batch := range slices.Chunk(slices.Clone(keys), filesPerStep) {
		if err := f.step(ctx, func(ctx context.Context) error { return f.unlink(ctx, batch) }); err != nil {
			return err
		}
	}
	return nil
}

func (f *folder) unlink(ctx context.Context, keys []string) error {
	if err := f.checkRoot(); err != nil {
		return err
	}
	dirs := map[string]bool{}
	for _, key := range keys {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if info, err := os.Stat(f.path(key)); err == nil && info.IsDir() {
			continue
		}
		if err := os.Remove(f.path(key)); err != nil && !absent(err) {
			return err
		}
		dirs[path.Dir(key)] = true
	}
	for dir := range dirs {
		if err := f.syncDir(dir); err != nil {
			return err
		}
		for dir != "." && syscall.Rmdir(f.path(dir)) == nil {
			dir = path.Dir(dir)
		}
	}
	return f.checkRoot()
}
