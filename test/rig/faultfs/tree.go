package faultfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// node is a file or folder, whatever names it goes by.
type node struct {
	parent   *node
	name     string
	children map[string]*node

	pending []change           // since the last sync
	stale   map[int64][]extent // by sector: what the disk still holds after a failed sync
	listed  bool               // in FS.written
}

func (n *node) path() string {
	if n.parent == nil {
		return n.name
	}
	return filepath.Join(n.parent.path(), n.name)
}

// link is a name in a folder.
type link struct {
	dir  *node
	name string
}

func (l link) path() string { return filepath.Join(l.dir.path(), l.name) }

// node returns the node at l, which is taken to be durable if it is new to the tree.
func (l link) node() *node {
	n := l.dir.children[l.name]
	if n == nil {
		n = new(node)
		n.attach(l)
	}
	return n
}

func (n *node) attach(to link) {
	if n.parent != nil {
		delete(n.parent.children, n.name)
	}
	if to.dir.children == nil {
		to.dir.children = make(map[string]*node)
	}
	n.parent, n.name, to.dir.children[to.name] = to.dir, to.name, n
}

func (f *FS) resolve(path string) link {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	at := link{dir: f.root}
	for i, name := range strings.Split(path[1:], "/") {
		if i > 0 {
			at.dir = at.node()
		}
		at.name = name
	}
	return at
}

func (f *FS) inLimbo() link {
	f.limboSize++
	return link{f.limbo, strconv.Itoa(f.limboSize)}
}

// move is an unsynced change to a folder. Making is a move out of limbo, and
// removing is a move into it.
type move struct {
	from, to link
	replaced *link // where the earlier holder of to went
}

func relink(from, to link) error {
	if err := os.Rename(from.path(), to.path()); err != nil {
		return err
	}
	from.node().attach(to)
	return nil
}

// born records that something was made at a name that was free.
func (f *FS) born(at link) {
	new(node).attach(at)
	f.moves = append(f.moves, &move{from: f.inLimbo(), to: at})
}

// persistMoves makes the chosen moves durable, and with them any earlier move of the
// same names. The others stay pending.
func (f *FS) persistMoves(chosen func(*move) bool) (err error) {
	pinned := make(map[link]bool)
	for i, m := range slices.Backward(f.moves) {
		if !chosen(m) && !pinned[m.from] && !pinned[m.to] {
			continue
		}
		pinned[m.from], pinned[m.to] = true, true
		f.moves[i] = nil
		if m.replaced != nil {
			err = errors.Join(err, f.destroy(*m.replaced))
		}
		if m.to.dir == f.limbo {
			err = errors.Join(err, f.destroy(m.to))
		}
	}
	f.moves = slices.DeleteFunc(f.moves, func(m *move) bool { return m == nil })
	return err
}

func (f *FS) destroy(l link) error {
	n := l.node()
	n.pending, n.stale = nil, nil
	delete(f.limbo.children, l.name)
	return os.RemoveAll(l.path())
}

// loseMoves keeps none, some or all of the pending moves, and undoes the rest.
func (f *FS) loseMoves() error {
	odds := f.random.IntN(3)
	err := f.persistMoves(func(*move) bool { return f.random.IntN(2) < odds })
	for _, m := range slices.Backward(f.moves) {
		err = errors.Join(err, unlessGone(relink(m.to, m.from)))
		if m.replaced != nil {
			err = errors.Join(err, unlessGone(relink(*m.replaced, m.to)))
		}
	}
	f.moves = nil
	for name := range f.limbo.children {
		err = errors.Join(err, f.destroy(link{f.limbo, name}))
	}
	return err
}

// unlessGone forgives work on what lay in a folder that has been removed for good.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Mkdir implements vfs.FS.
func (f *FS) Mkdir(dir string) error {
	return f.do(Op{Mkdir, dir}, func() error {
		if _, err := os.Lstat(dir); err != nil && !f.grow(sectorBytes) {
			return &fs.PathError{Op: "mkdir", Path: dir, Err: syscall.ENOSPC}
		}
		if err := vfs.OS.Mkdir(dir); err != nil {
			return err
		}
		f.born(f.resolve(dir))
		return nil
	})
}

// ReadDir implements vfs.FS.
func (f *FS) ReadDir(dir string) (names []string, err error) {
	err = f.do(Op{Read, dir}, func() error {
		names, err = vfs.OS.ReadDir(dir)
		return err
	})
	return names, err
}

// Rename implements vfs.FS. A sync of either folder makes it durable.
func (f *FS) Rename(from, to string) error {
	return f.do(Op{Rename, to}, func() error {
		m := &move{from: f.resolve(from), to: f.resolve(to)}
		if _, err := os.Lstat(from); err != nil || m.from == m.to {
			return err
		}
		if info, err := os.Lstat(to); err == nil && !info.IsDir() {
			// A link, so that the name is never free for a reader to miss.
			m.replaced = new(f.inLimbo())
			if err := os.Link(to, m.replaced.path()); err != nil {
				return err
			}
			m.to.node().attach(*m.replaced)
		}
		if err := relink(m.from, m.to); err != nil {
			return err
		}
		f.moves = append(f.moves, m)
		return nil
	})
}

// RemoveAll implements vfs.FS. A power cut brings back all of a tree or none.
func (f *FS) RemoveAll(path string) error {
	return f.do(Op{Remove, path}, func() error {
		if _, err := os.Lstat(path); err != nil {
			return unlessGone(err)
		}
		m := &move{from: f.resolve(path), to: f.inLimbo()}
		if err := relink(m.from, m.to); err != nil {
			return err
		}
		f.moves = append(f.moves, m)
		return nil
	})
}

// SyncDir implements vfs.FS.
func (f *FS) SyncDir(dir string) error {
	return f.do(Op{SyncDir, dir}, func() error {
		if _, err := os.Stat(dir); err != nil {
			return err
		}
		n := f.resolve(dir).node()
		return f.persistMoves(func(m *move) bool { return m.from.dir == n || m.to.dir == n })
	})
}
