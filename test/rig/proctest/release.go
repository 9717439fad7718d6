package proctest

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Release returns the build of an earlier commit, which it compiles once from the
// repository's history.
func Release(t testing.TB, commit string) Program {
	t.Helper()
	dir := Installed(t, "raftwood-"+commit, func(dir string) {
		root, err := moduleRoot()
		if err != nil {
			t.Fatal(err)
		}
		source := t.TempDir()
		for _, args := range [][]string{
			{"git", "-C", root, "archive", "--output", filepath.Join(source, "source.tar"), commit},
			{"tar", "-xf", "source.tar"},
			{"go", "build", "-buildvcs=false", "-ldflags=-w", "-o", filepath.Join(dir, "raftwood"), "./cmd/raftwood"},
		} {
			cmd := exec.Command(args[0], args[1:]...)
			cmd.Dir = source
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Fatalf("building commit %s, which needs the whole git history: %v: %v\n%s", commit, args, err, out)
			}
		}
	})
	program, err := os.ReadFile(filepath.Join(dir, "raftwood"))
	if err != nil {
		t.Fatal(err)
	}
	return program
}
