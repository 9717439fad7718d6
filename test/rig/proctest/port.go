package proctest

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"
)

// ReserveAddr returns a free loopback address for another process to listen on.
//
// On Linux it stays reserved until the test ends, by a socket that is bound but
// does not listen: the kernel hands the port to nobody else, yet a listener that
// asks for it by number gets it. Other systems do not allow the second bind.
func ReserveAddr(t testing.TB) string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("reserve a port: %v", err)
		}
	}
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	check(err)
	syscall.CloseOnExec(fd)
	if release := func() { _ = syscall.Close(fd) }; runtime.GOOS == "linux" {
		t.Cleanup(release)
	} else {
		defer release()
	}
	check(syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	check(syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(fd)
	check(err)
	return fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port)
}
