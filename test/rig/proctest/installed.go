package proctest

import (
	"os"
	"path/filepath"
	"sync"
	"testing"
)

var installing sync.Mutex

// Installed returns a folder in the user's cache for another project's programs,
// which install fills once.
func Installed(t testing.TB, name string, install func(dir string)) string {
	t.Helper()
	installing.Lock()
	defer installing.Unlock()
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	dir := filepath.Join(cache, "raftwood-ci", name)
	complete := filepath.Join(dir, "complete")
	if _, err := os.Stat(complete); err == nil {
		return dir
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	install(dir)
	if err := os.WriteFile(complete, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	return dir
}
