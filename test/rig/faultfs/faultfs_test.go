package faultfs_test

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/test/rig/faultfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, disk vfs.FS, path string, mode vfs.Mode, pos int64, data string) vfs.File {
	t.Helper()
	f, err := disk.Open(path, mode)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	_, err = f.WriteAt([]byte(data), pos)
	must(t, err)
	return f
}

// outcomes runs a history and a power cut with many seeds, and returns the
// distinct states of the folder, each as sorted "path=contents" words.
func outcomes(t *testing.T, history func(disk *faultfs.FS, dir string)) []string {
	t.Helper()
	seen := make(map[string]bool)
	for seed := range uint64(100) {
		dir := t.TempDir()
		disk := faultfs.New(t.TempDir(), seed)
		history(disk, dir)
		must(t, disk.Reboot())
		var files []string
		must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, d fs.DirEntry, err error) error {
			if err != nil || d.IsDir() {
				return err
			}
			data, err := os.ReadFile(filepath.Join(dir, path))
			files = append(files, path+"="+string(data))
			return err
		}))
		seen[strings.Join(files, " ")] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

func TestPowerCutOutcomes(t *testing.T) {
	tests := map[string]struct {
		history func(t *testing.T, disk *faultfs.FS, dir string)
		want    []string
	}{
		"an unsynced append is torn at any byte": {func(t *testing.T, disk *faultfs.FS, dir string) {
			must(t, vfs.WriteFile(disk, dir+"/f", []byte("a")))
			write(t, disk, dir+"/f", vfs.ReadWrite, 1, "bc")
		}, []string{"f=a", "f=a\x00\x00", "f=ab", "f=abc"}},
		"an overwrite in one sector is whole": {func(t *testing.T, disk *faultfs.FS, dir string) {
			must(t, vfs.WriteFile(disk, dir+"/f", []byte("old")))
			write(t, disk, dir+"/f", vfs.ReadWrite, 0, "new")
		}, []string{"f=new", "f=old"}},
		"a synced file needs a synced folder": {func(t *testing.T, disk *faultfs.FS, dir string) {
			must(t, write(t, disk, dir+"/f", vfs.Create, 0, "a").Sync())
		}, []string{"", "f=a"}},
		"a synced folder needs a synced parent": {func(t *testing.T, disk *faultfs.FS, dir string) {
			must(t, disk.Mkdir(dir+"/d"))
			must(t, vfs.WriteFile(disk, dir+"/d/f", []byte("a")))
		}, []string{"", "d/f=a"}},
		"MkdirAll and WriteFile are durable": {func(t *testing.T, disk *faultfs.FS, dir string) {
			must(t, vfs.MkdirAll(disk, dir+"/d/e"))
			must(t, vfs.WriteFile(disk, dir+"/d/e/f", []byte("old")))
			must(t, vfs.WriteFile(disk, dir+"/d/e/f", []byte("new")))
		}, []string{"d/e/f=new"}},
		"a replacement is atomic": {func(t *testing.T, disk *faultfs.FS, dir string) {
			must(t, vfs.WriteFile(disk, dir+"/f", []byte("old")))
			must(t, vfs.Replace(disk, dir+"/f", []byte("new")))
		}, []string{"f=new", "f=old", "f=old f.tmp=new"}},
		"removals come back in any order": {func(t *testing.T, disk *faultfs.FS, dir string) {
			must(t, vfs.WriteFile(disk, dir+"/a", nil))
			must(t, vfs.WriteFile(disk, dir+"/b", nil))
			must(t, disk.RemoveAll(dir+"/a"))
			must(t, disk.RemoveAll(dir+"/b"))
		}, []string{"", "a=", "a= b=", "b="}},
		"a folder takes all its files along": {func(t *testing.T, disk *faultfs.FS, dir string) {
			must(t, vfs.MkdirAll(disk, dir+"/d"))
			must(t, os.WriteFile(dir+"/d/beside", []byte("x"), 0o600))
			must(t, disk.Rename(dir+"/d", dir+"/e"))
			must(t, vfs.WriteFile(disk, dir+"/e/f", []byte("a")))
		}, []string{"d/beside=x d/f=a", "e/beside=x e/f=a"}},
		"a second sync does not mend a failed one": {func(t *testing.T, disk *faultfs.FS, dir string) {
			must(t, vfs.WriteFile(disk, dir+"/f", []byte("old")))
			f := write(t, disk, dir+"/f", vfs.ReadWrite, 0, "new")
			disk.Inject(func(faultfs.Op) error { return syscall.EIO })
			if err := f.Sync(); !errors.Is(err, syscall.EIO) {
				t.Fatalf("Sync: %v", err)
			}
			disk.Inject(nil)
			must(t, f.Sync())
		}, []string{"f=old"}},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := outcomes(t, func(disk *faultfs.FS, dir string) { test.history(t, disk, dir) })
			if !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestCutAfterCountsChanges(t *testing.T) {
	disk, path := faultfs.New(t.TempDir(), 1), t.TempDir()+"/f"
	disk.CutAfter(2)
	f := write(t, disk, path, vfs.Create, 0, "a")
	_, err := f.Size()
	must(t, err)
	if err := f.Sync(); !errors.Is(err, faultfs.ErrPowerCut) || !disk.Off() {
		t.Fatalf("the third change gave %v", err)
	}
	must(t, disk.Reboot())
	if err := f.Sync(); !errors.Is(err, faultfs.ErrPowerCut) {
		t.Errorf("a file opened before the cut gave %v", err)
	}
	must(t, vfs.WriteFile(disk, path, nil))
}

func TestFullDiskRefusesOnlyGrowth(t *testing.T) {
	disk, path := faultfs.New(t.TempDir(), 1), t.TempDir()+"/f"
	must(t, vfs.WriteFile(disk, path, []byte("old")))
	disk.SetFull(true)
	if err := vfs.WriteFile(disk, path, []byte("other")); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("WriteFile: %v", err)
	}
	write(t, disk, path, vfs.ReadWrite, 0, "c")
	if data, err := vfs.ReadFile(disk, path); err != nil || !bytes.Equal(data, []byte("cld")) {
		t.Errorf("read %q, %v", data, err)
	}
}
