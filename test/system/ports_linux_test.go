package system

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestLoneBrokerOpensOnlyItsClientPort(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.createTopic("ledger", 2)
	load := startLedger(c, "ledger", 2)
	load.awaitProgress(10)
	load.audit()

	want := []string{fmt.Sprintf("tcp 0100007F:%04X", netip.MustParseAddrPort(c.Addrs()[0]).Port())}
	if got := openPorts(t, c.PID(1)); !slices.Equal(got, want) {
		t.Errorf("open ports: %q, want %q", got, want)
	}
}

// openPorts lists a process's TCP listeners and UDP sockets, in the kernel's notation.
func openPorts(t *testing.T, pid int) []string {
	owned := map[string]bool{}
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, path := range descriptors {
		if target, err := os.Readlink(path); err == nil {
			owned[target] = true
		}
	}
	var ports []string
	for _, protocol := range []string{"tcp", "tcp6", "udp", "udp6"} {
		table, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", pid, protocol))
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // IPv6 may be switched off
			t.Fatal(err)
		}
		for line := range strings.Lines(string(table)) {
			const listening = "0A"
			fields := strings.Fields(line)
			local, state, inode := fields[1], fields[3], fields[9]
			if owned["socket:["+inode+"]"] && (state == listening || strings.HasPrefix(protocol, "udp")) {
				ports = append(ports, protocol+" "+local)
			}
		}
	}
	return slices.Compact(ports) // a table that changes while it is read can repeat a line
}
