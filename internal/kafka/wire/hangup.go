package wire

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// hungUp reports whether the peer has closed its side, which a read would
// reveal only after the requests that are still unread.
func hungUp(socket net.Conn) bool {
	sys, ok := transport(socket).(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := sys.SyscallConn()
	if err != nil {
		return true
	}
	var events int
	err = raw.Control(func(fd uintptr) {
		// A failed poll reports no events, and the next check tries again.
		events, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: pollHangUp}}, 0)
	})
	return err != nil || events > 0
}
