package capacity

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// cgroupMemory returns the least memory limit of this process's cgroup and those above
// it, in version 1 or 2. A container may see its own cgroup as the root.
func cgroupMemory(root fs.FS) int64 {
	least := int64(Unlimited)
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup") // only Linux has it
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		mount, names := "sys/fs/cgroup", []string{"memory.max", "memory.high"}
		switch {
		case len(fields) < 3:
			continue
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			mount, names = "sys/fs/cgroup/memory", []string{"memory.limit_in_bytes"}
		case fields[1] != "":
			continue
		}
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			for _, name := range names {
				text, _ := fs.ReadFile(root, path.Join(mount, group, name)) // missing, or "max", without a limit
				if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && limit > 0 {
					least = min(least, limit)
				}
			}
			if group == "/" {
				break
			}
		}
	}
	return least
}
