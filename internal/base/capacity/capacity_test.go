package capacity

import (
	"testing"
	"testing/fstest"
)

func TestCgroupMemory(t *testing.T) {
	for name, test := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"none":           {nil, Unlimited},
		"no limit":       {map[string]string{"proc/self/cgroup": "0::/a\n", "sys/fs/cgroup/a/memory.max": "max\n"}, Unlimited},
		"a parent's":     {map[string]string{"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/memory.max": "900\n", "sys/fs/cgroup/a/memory.max": "500\n"}, 500},
		"throttled":      {map[string]string{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "900\n", "sys/fs/cgroup/memory.high": "700\n"}, 700},
		"a v1 container": {map[string]string{"proc/self/cgroup": "3:cpu:/x\n4:blkio,memory:/docker/x\nbad\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "300\n"}, 300},
	} {
		root := fstest.MapFS{}
		for path, text := range test.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := cgroupMemory(root); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}

func TestSharesFitTheirLimits(t *testing.T) {
	l := Limits{Descriptors: 1024, AddressSpace: 4 << 30, Memory: Unlimited}
	if taken := l.Files() + l.Clients(); taken > l.Descriptors-100 {
		t.Errorf("files and clients take %d descriptors", taken)
	}
	if taken := runtimeAddresses + l.Mappings() + l.Heap(); taken > l.AddressSpace/4*3 {
		t.Errorf("%d bytes of address space are taken", taken)
	}
	if l = (Limits{Unlimited, Unlimited, Unlimited}); l.Buffers(128<<20) != 128<<20 || l.Mappings() != Unlimited || l.Clients() < 1<<20 {
		t.Error("a process without limits is held back")
	}
}
