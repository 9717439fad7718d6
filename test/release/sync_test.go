//go:build release

package release

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// On macOS these calls leave data in the drive's cache. A full sync is
// F_FULLFSYNC, which os.File.Sync asks for.
var weakSync = regexp.MustCompile(`\b(syscall|unix)\.(Fsync|Fdatasync|Msync|Sync|SYS_FSYNC|SYS_FDATASYNC|F_BARRIERFSYNC|O_D?SYNC)\b|\bos\.O_SYNC\b`)

func TestNoWeakSyncOnMacOS(t *testing.T) {
	const eachFile = `{{if not .Standard}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	files := shell{t: t, dir: checkout}.with("GOOS=darwin", "CGO_ENABLED=0").run("go", "list", "-buildvcs=false", "-deps", "-f", eachFile, "./cmd/raftwood")
	if !strings.Contains(files, "/bbolt") || !strings.Contains(files, "/vfs/os_darwin.go") {
		t.Fatalf("these are not the broker's files on macOS:\n%s", files)
	}
	for path := range strings.SplitSeq(files, "\n") {
		// Mappings are read-only, so the Flush of mmap-go is never called.
		if path == "" || strings.Contains(path, "/mmap-go") {
			continue
		}
		source, err := os.ReadFile(path)
		must(t, err)
		if call := weakSync.Find(source); call != nil {
			t.Errorf("%s uses %s", path, call)
		}
	}
}
