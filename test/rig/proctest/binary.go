package proctest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Program is a build of raftwood. It is kept in memory, since nothing runs after
// the last test to delete a shared file.
type Program []byte

// install puts the program in dir, and returns its path.
func (p Program) install(t testing.TB, dir string) string {
	t.Helper()
	// A child forked meanwhile would hold the file open, and running it would fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	path := filepath.Join(dir, "raftwood")
	if err := os.WriteFile(path, p, 0o755); err != nil {
		t.Fatal(err)
	}
	return path
}

// Edit changes a source file for one build, and leaves it as it is on disk.
type Edit struct {
	// Path is absolute, or relative to the module's root.
	Path string
	// Old must occur once in the file, and is replaced with New. If it is empty,
	// New is a whole new file.
	Old, New string
}

var buildUnchanged = sync.OnceValues(func() (Program, error) { return Build() })

// Build compiles raftwood with edits.
func Build(edits ...Edit) (Program, error) {
	root, err := moduleRoot()
	if err != nil {
		return nil, err
	}
	if err := dependOnSources(root); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "raftwood-build")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	overlay, err := writeOverlay(root, dir, edits)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "raftwood")
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-overlay", overlay, "-o", path, "./cmd/raftwood")
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build raftwood: %w\n%s", err, out)
	}
	return os.ReadFile(path)
}

func moduleRoot() (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(goMod))), nil
}

// writeOverlay puts the edited files in dir, and returns the path of their list.
func writeOverlay(root, dir string, edits []Edit) (string, error) {
	replace := map[string]string{}
	for i, e := range edits {
		if !filepath.IsAbs(e.Path) {
			e.Path = filepath.Join(root, e.Path)
		}
		if e.Old != "" {
			source, err := os.ReadFile(cmp.Or(replace[e.Path], e.Path))
			if err != nil {
				return "", err
			}
			if n := strings.Count(string(source), e.Old); n != 1 {
				return "", fmt.Errorf("cannot edit %s: it has %q %d times", e.Path, e.Old, n)
			}
			e.New = strings.Replace(string(source), e.Old, e.New, 1)
		}
		replace[e.Path] = filepath.Join(dir, fmt.Sprint(i, ".go"))
		if err := os.WriteFile(replace[e.Path], []byte(e.New), 0o644); err != nil {
			return "", err
		}
	}
	list, _ := json.Marshal(map[string]any{"Replace": replace}) // strings cannot fail
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, list, 0o644)
}

// dependOnSources opens every source folder. `go test` notes what a test opens,
// and would otherwise repeat a cached result after the broker has changed.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return nil // what cannot be read is no part of the build
	})
}
