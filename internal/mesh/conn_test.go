package mesh

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestFailedMappingIsAnErrorOffTCP(t *testing.T) {
	empty, err := os.Create(filepath.Join(t.TempDir(), "empty"))
	if err != nil {
		t.Fatal(err)
	}
	defer empty.Close()
	beyondTheEnd, err := syscall.Mmap(int(empty.Fd()), 0, 4096, syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Munmap(beyondTheEnd) }()
	conn, _ := net.Pipe()
	if err := writePieces(conn, net.Buffers{[]byte("head"), beyondTheEnd}); err == nil {
		t.Error("the write succeeded")
	}
}

func TestRemovedPeerIsCutOffButGreeted(t *testing.T) {
	first, second, _ := startPair(t)
	second.SetPeers(nil)
	wait.For(t, "the links to end", func() bool { return !first.Alive(2) && !second.Alive(1) })
	addr := second.cfg.Listener.Addr().String()
	if _, err := first.connect(t.Context(), 2, addr, Control); err == nil || !strings.Contains(err.Error(), "as a member") {
		t.Errorf("a new connection gave %v", err)
	}
	if err := second.AwaitAlive(context.Background(), 1); !errors.Is(err, ErrUnreachable) {
		t.Errorf("a wait for it gave %v", err)
	}
	if reply, err := first.Greet(t.Context(), AnyNode, addr, []byte("hello")); err != nil || string(reply) != "hello" {
		t.Errorf("a greeting gave %q, %v", reply, err)
	}
	if _, err := first.Greet(t.Context(), 2, addr, make([]byte, maxGreetingBytes+1)); err == nil {
		t.Error("an oversized greeting was answered")
	}
}
