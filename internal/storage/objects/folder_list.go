package objects

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"slices"
	"strings"
	"syscall"
)

// errStopped says that the caller wants no more of a listing.
var errStopped = errors.New("stopped")

// List leaves out files whose paths are not keys. It opens no folder that lies wholly before after.
func (f *folder) List(ctx context.Context, prefix, after string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		err := CheckPrefix(prefix)
		if err == nil {
			err = folderListing{f, prefix, after, yield}.walk(ctx, prefix[:strings.LastIndex(prefix, "/")+1])
		}
		if err != nil && err != errStopped {
			yield(Object{}, err)
		}
	}
}

// In a folderListing, the name of a folder is its path with a final slash, so that it
// sorts as its keys do. The root's is empty.
type folderListing struct {
	*folder
	prefix, after string
	yield         func(Object, error) bool
}

func isFolder(name string) bool { return strings.HasSuffix(name, "/") }

func (l folderListing) walk(ctx context.Context, dir string) error {
	for last := ""; ; {
		var page []string
		err := l.step(ctx, func(context.Context) (err error) {
			page, err = l.readPage(dir, last)
			return cmp.Or(l.checkRoot(), err)
		})
		if err != nil {
			return err
		}
		for batch := range slices.Chunk(page, filesPerStep) {
			if err := l.visit(ctx, batch); err != nil {
				return err
			}
		}
		if len(page) < l.pageNames {
			return nil
		}
		last = page[len(page)-1]
	}
}

// readPage returns the first wanted names in dir that sort after last. A larger folder
// is read again for each page, which keeps memory bounded.
func (l folderListing) readPage(dir, last string) (page []string, err error) {
	d, err := os.OpenFile(l.path(dir), os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer d.Close()
	for ended := false; !ended; {
		entries, err := d.ReadDir(1024)
		if ended = err == io.EOF || absent(err); err != nil && !ended {
			return nil, err
		}
		for _, e := range entries {
			name, err := l.wanted(dir, e)
			if err != nil {
				return nil, err
			}
			if name > last {
				page = append(page, name)
			}
		}
		if ended || len(page) >= 2*l.pageNames {
			slices.Sort(page)
			page = slices.Compact(page) // a file that is replaced meanwhile can be read twice
			page = page[:min(len(page), l.pageNames)]
		}
	}
	return page, nil
}

// wanted returns the name of an entry, or "" if the listing has no use for it.
func (l folderListing) wanted(dir string, e fs.DirEntry) (string, error) {
	name, kind := dir+e.Name(), e.Type()
	if !validPart(e.Name()) || len(name) > MaxKeyBytes || !strings.HasPrefix(name, l.prefix) {
		return "", nil
	}
	if kind == fs.ModeSymlink { // followed, as reads do
		info, err := os.Stat(l.path(name))
		if err != nil {
			return "", err
		}
		kind = info.Mode()
	}
	if kind.IsDir() {
		name += "/"
	}
	if name > l.after || kind.IsDir() && strings.HasPrefix(l.after, name) {
		return name, nil
	}
	return "", nil
}

func (l folderListing) visit(ctx context.Context, names []string) error {
	infos := make([]fs.FileInfo, len(names))
	err := l.step(ctx, func(context.Context) (err error) {
		for i, name := range names {
			if infos[i], err = os.Stat(l.path(name)); err != nil && !absent(err) {
				return err
			}
		}
		return l.checkRoot()
	})
	for i := 0; i < len(names) && err == nil; i++ {
		switch name, info := names[i], infos[i]; {
		case isFolder(name):
			err = l.walk(ctx, name)
		case info == nil || !info.Mode().IsRegular():
		case !l.yield(Object{Key: name, Bytes: info.Size(), Modified: info.ModTime()}, nil):
			err = errStopped
		}
	}
	return err
}
