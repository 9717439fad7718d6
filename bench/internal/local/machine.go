package local

import (
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

// Machine describes the hardware, and the file system that holds dir.
func Machine(dir string) map[string]string {
	facts := map[string]string{"os": runtime.GOOS + "/" + runtime.GOARCH, "cores": strconv.Itoa(runtime.NumCPU()), "go": runtime.Version()}
	var name unix.Utsname
	if unix.Uname(&name) == nil {
		facts["kernel"] = unix.ByteSliceToString(name.Release[:])
	}
	if model, _, _ := strings.Cut(after("/proc/cpuinfo", "model name\t: "), "\n"); model != "" {
		facts["cpu"] = model
	}
	if kib := sumAfter("/proc/meminfo", "MemTotal:", 0); kib > 0 {
		facts["memory"] = humanize.IBytes(uint64(kib) << 10)
	}
	dir, _ = filepath.Abs(dir)
	mounts, _ := os.ReadFile("/proc/mounts")
	longest := 0
	for line := range strings.Lines(string(mounts)) {
		if f := strings.Fields(line); len(f) > 3 && len(f[1]) >= longest && strings.HasPrefix(dir+"/", strings.TrimSuffix(f[1], "/")+"/") {
			longest, facts["disk"] = len(f[1]), f[2]+" on "+f[0]+" ("+f[3]+")"
		}
	}
	return facts
}

// FreeBytes returns the room on the file system that holds dir.
func FreeBytes(dir string) (int64, error) {
	var disk unix.Statfs_t
	err := unix.Statfs(dir, &disk)
	return int64(disk.Bavail) * int64(disk.Bsize), err
}
