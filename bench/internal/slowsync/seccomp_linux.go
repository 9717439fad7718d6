//go:build amd64 || arm64

package slowsync

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A notification is the kernel's struct seccomp_notif.
type notification struct {
	id     uint64
	thread uint32
	_      uint32   // flags
	_      [64]byte // struct seccomp_data
}

// A response is the kernel's struct seccomp_notif_resp.
type response struct {
	id    uint64
	_     int64 // the call's result
	_     int32 // its error
	flags uint32
}

// syncCalls are the system calls that wait for the disk. Some do so only if an argument has one of some flags.
var syncCalls = []struct{ number, argument, flags uint32 }{
	{number: unix.SYS_FSYNC},
	{number: unix.SYS_FDATASYNC},
	{number: unix.SYS_SYNCFS},
	{number: unix.SYS_SYNC},
	{unix.SYS_SYNC_FILE_RANGE, 3, unix.SYNC_FILE_RANGE_WAIT_BEFORE | unix.SYNC_FILE_RANGE_WAIT_AFTER},
	{unix.SYS_MSYNC, 2, unix.MS_SYNC},
}

// program returns BPF that holds the syncCalls, and lets all others pass.
func program() []unix.SockFilter {
	const numberAt, archAt, argumentsAt = 0, 4, 16 // in struct seccomp_data
	load := func(at uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: at}
	}
	skipUnless := func(test uint16, value uint32, skip int) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jf: uint8(skip)}
	}
	hold := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF}
	pass := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}

	calls := []unix.SockFilter{load(numberAt)}
	for _, call := range syncCalls {
		verdict := []unix.SockFilter{hold}
		if call.flags != 0 {
			// An argument has 8 bytes, with the low word first.
			verdict = []unix.SockFilter{load(argumentsAt + 8*call.argument), skipUnless(unix.BPF_JSET, call.flags, 1), hold, pass}
		}
		calls = append(append(calls, skipUnless(unix.BPF_JEQ, call.number, len(verdict))), verdict...)
	}
	arch := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	return append(append([]unix.SockFilter{load(archAt), skipUnless(unix.BPF_JEQ, arch, len(calls))}, calls...), pass)
}

// install filters the calling thread for good, and returns the descriptor on which its syncs are announced.
func install() (listener int, err error) {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	code := program()
	prog := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	// A real sync is not interrupted by a signal. From Linux 5.19, a held one need not be either.
	for _, flags := range []uintptr{unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, 0} {
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
			unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|flags, uintptr(unsafe.Pointer(&prog)))
		if errno == 0 {
			return int(fd), unix.SetNonblock(int(fd), true)
		}
		err = errno
	}
	return 0, err
}

// receive returns a sync that has not been received yet, if there is one.
func receive(listener uintptr) (notification, bool) {
	for {
		// The ioctl would block, whatever the descriptor's flags.
		ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, 0); err == unix.EINTR || ready[0].Revents&unix.POLLERR != 0 {
			continue // a signal came
		}
		var n notification
		if ready[0].Revents&unix.POLLIN == 0 {
			return n, false
		}
		// It fails if the caller was interrupted or killed meanwhile.
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&n))); errno == 0 {
			return n, true
		}
	}
}

// release lets a held sync run, unless its caller is gone.
func release(listener uintptr, id uint64) {
	r := response{id: id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	for errno := unix.EINTR; errno == unix.EINTR; {
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&r)))
	}
}
