package objects_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/test/rig/objectstest"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestFolderConforms(t *testing.T) {
	objectstest.Conformance(t, func(t *testing.T) objects.Store { return objects.FolderWithPages(t.TempDir(), 2) })
}

func expectEveryCallToFail(t *testing.T, s objects.Store, want string) {
	t.Helper()
	ctx := t.Context()
	_, getErr := s.Get(ctx, "a/b")
	var listErr error
	for _, listErr = range s.List(ctx, "a/", "") {
	}
	for i, err := range []error{getErr, listErr, s.ReadAt(ctx, "a/b", make([]byte, 1), 0), s.Put(ctx, "a/b", nil), s.Delete(ctx, "a/b")} {
		if err == nil || errors.Is(err, objects.ErrNotFound) || !strings.Contains(err.Error(), want) {
			t.Errorf("call %d gave %v, want %q", i, err, want)
		}
	}
}

func TestARootThatIsGoneIsNotAnEmptyStore(t *testing.T) {
	root := filepath.Join(t.TempDir(), "mount", "store")
	s := objects.Folder(root)
	expectEveryCallToFail(t, s, "does not exist")
	must(t, objects.Create(t.Context(), s), s.Put(t.Context(), "a/b", []byte("kept")))

	must(t, os.Rename(root, root+"-away"))
	expectEveryCallToFail(t, s, "does not exist")
	must(t, os.WriteFile(root, nil, 0o600))
	expectEveryCallToFail(t, s, "not a folder")
	must(t, os.Remove(root), os.Mkdir(root, 0o700))
	expectEveryCallToFail(t, s, "unmounted")

	must(t, os.Remove(root), os.Rename(root+"-away", root))
	if data, err := s.Get(t.Context(), "a/b"); string(data) != "kept" {
		t.Errorf("once it is back: %q, %v", data, err)
	}
}

func TestFolderLeavesNothingBehind(t *testing.T) {
	root, ctx := t.TempDir(), t.Context()
	uploads, old := filepath.Join(root, ".uploads"), time.Now().Add(-2*time.Hour)
	must(t, os.Mkdir(uploads, 0o700), os.WriteFile(uploads+"/crashed", nil, 0o600), os.WriteFile(uploads+"/running", nil, 0o600),
		os.Chtimes(uploads+"/crashed", old, old))
	s := objects.Folder(root)
	must(t, s.Put(ctx, "a/b/c", nil))
	if s.Put(ctx, "a/b", nil) == nil || s.Put(ctx, "a/b/c/d", nil) == nil {
		t.Error("a key became the folder of another")
	}
	for path, want := range map[string]os.FileMode{"a/b": 0o700, "a/b/c": 0o600} {
		if info, err := os.Stat(filepath.Join(root, path)); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
	must(t, s.Delete(ctx, "a/b/c"))
	top, _ := filepath.Glob(root + "/*")
	below, _ := filepath.Glob(root + "/*/*")
	if left := append(top, below...); !slices.Equal(left, []string{uploads, uploads + "/running"}) {
		t.Errorf("left %q", left)
	}
}

func TestFolderWithOtherFiles(t *testing.T) {
	root, elsewhere, ctx := t.TempDir(), t.TempDir(), t.Context()
	s := objectstest.Wrap(objects.Folder(root))
	must(t, os.Mkdir(root+"/lost+found", 0o700), os.WriteFile(root+"/lost+found/a", nil, 0o600), os.WriteFile(root+"/a note", nil, 0o600),
		syscall.Mkfifo(root+"/pipe", 0o600), os.WriteFile(elsewhere+"/a", nil, 0o600), os.Symlink(elsewhere, root+"/moved"),
		os.WriteFile(root+"/huge", nil, 0o600), os.Truncate(root+"/huge", objects.MaxBytes+1), s.Delete(ctx, "moved"))
	if keys := s.Keys(t, ""); !slices.Equal(keys, []string{"huge", "moved/a"}) {
		t.Errorf("listed %q", keys)
	}
	for key, want := range map[string]string{"pipe": "does not exist", "moved": "does not exist", "huge": "the limit is"} {
		if _, err := s.Get(ctx, key); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", key, err)
		}
	}
}

func TestAFolderSortsAsItsKeysDo(t *testing.T) {
	s, keys := objectstest.New(t), []string{"a-b", "a.b/c", "a/b", "a0"}
	for _, key := range keys {
		must(t, s.Put(t.Context(), key, nil))
	}
	if got := s.Keys(t, ""); !slices.Equal(got, keys) {
		t.Errorf("listed %q", got)
	}
}

func TestListingOpensNoFolderBeforeItsStart(t *testing.T) {
	root := t.TempDir()
	s := objects.Folder(root)
	must(t, s.Put(t.Context(), "a/1", nil), s.Put(t.Context(), "b/1", nil), os.Symlink("nowhere", root+"/a/broken"))
	for after, fails := range map[string]bool{"": true, "b": false} {
		var last objects.Object
		var err error
		for last, err = range s.List(t.Context(), "", after) {
		}
		if (err != nil) != fails || !fails && last.Key != "b/1" {
			t.Errorf("after %q: %v, %v", after, last, err)
		}
	}
}

func TestAPutThatIsGivenUpStoresNothingElse(t *testing.T) {
	s := objects.Folder(t.TempDir())
	for i := range 20 {
		data := slices.Repeat([]byte{1}, 1<<20)
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*100*time.Microsecond)
		_ = s.Put(ctx, "a", data)
		cancel()
		clear(data)
		got, err := s.Get(t.Context(), "a")
		if !errors.Is(err, objects.ErrNotFound) && (len(got) != len(data) || slices.Contains(got, 0)) {
			t.Fatalf("stored %d bytes, or ones that were written after the call: %v", len(got), err)
		}
	}
}
