package vfs_test

import (
	"bytes"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMappingFollowsAWriteOfManyBuffers(t *testing.T) {
	f, err := vfs.OS.Open(filepath.Join(t.TempDir(), "f"), vfs.Create)
	must(t, err)
	m, err := f.MapAt(0, 1<<20)
	must(t, err)
	defer func() { must(t, m.Unmap()) }()

	bufs := make([][]byte, 3000) // more than one system call takes
	for i := range bufs {
		bufs[i] = bytes.Repeat([]byte{byte(i)}, i%7)
	}
	want := append(make([]byte, 5), bytes.Join(bufs, nil)...)
	f.Reserve(0, 1<<20)
	must(t, f.WritevAt(bufs, 5))
	must(t, f.Sync())
	if size, err := f.Size(); err != nil || size != int64(len(want)) {
		t.Fatalf("size %d, %v; want %d", size, err, len(want))
	}
	must(t, f.Close())

	m.Load(1, 2<<20)
	if !bytes.Equal(m[:len(want)], want) {
		t.Error("the mapping differs from what was written")
	}
}

func TestWriteFileReplaces(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	path := filepath.Join(dir, "f")
	if _, err := vfs.ReadFile(vfs.OS, path); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a missing file gave %v", err)
	}
	for _, want := range []string{"the first", "short", ""} {
		must(t, vfs.MkdirAll(vfs.OS, dir))
		must(t, vfs.WriteFile(vfs.OS, path, []byte(want)))
		if got, err := vfs.ReadFile(vfs.OS, path); err != nil || string(got) != want {
			t.Errorf("read %q, %v; want %q", got, err, want)
		}
	}
	if names, err := vfs.OS.ReadDir(dir); err != nil || !slices.Equal(names, []string{"f"}) {
		t.Errorf("the folder holds %q, %v", names, err)
	}
}
