//go:build amd64 || arm64

package slowsync

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// maxHeld is how many syncs of one process can wait before those of others are received late.
const maxHeld = 1 << 14

// A filter is a seccomp filter on one thread, which the programs that the thread
// starts inherit. All waiting is done in Go's poller: a blocking system call
// would keep a processor from the load's clients, and show in their latency.
type filter struct {
	charge   func(pid int) time.Duration
	onThread chan func()
	listener *os.File
	conn     syscall.RawConn // of the listener
	queues   map[int]*queue  // by process id; only listen uses it
}

// A queue holds the syncs of one process.
type queue struct {
	held chan heldSync
	free time.Time // when the last of them is due
}

type heldSync struct {
	id  uint64
	due time.Time
}

func newFilter(charge func(pid int) time.Duration) (*filter, error) {
	f := &filter{charge: charge, onThread: make(chan func()), queues: map[int]*queue{}}
	go func() {
		// The thread cannot lose its filter, so it runs nothing else. Nor may it end:
		// that would send the parent-death signal to any child that it ever started.
		runtime.LockOSThread()
		for {
			(<-f.onThread)()
		}
	}()
	var fd int
	err := f.run(func() (err error) {
		fd, err = install()
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("install a seccomp filter, which needs Linux 5.5 and no other filter with a listener: %w", err)
	}
	f.listener = os.NewFile(uintptr(fd), "seccomp listener")
	if f.conn, err = f.listener.SyscallConn(); err != nil {
		return nil, err
	}
	go f.listen()
	return f, nil
}

func (f *filter) run(do func() error) error {
	done := make(chan error)
	f.onThread <- func() { done <- do() }
	return <-done
}

func (f *filter) start(cmd *exec.Cmd) error { return f.run(cmd.Start) }
func (f *filter) close() error              { return f.listener.Close() }

// listen takes in syncs until the listener is closed.
func (f *filter) listen() {
	for f.conn.Control(f.takeIn) == nil {
		// Read also returns if a signal made the kernel report an error to the poller, until the next event.
		_ = f.conn.Read(func(fd uintptr) bool {
			f.takeIn(fd)
			return false
		})
		time.Sleep(time.Millisecond)
	}
	for _, q := range f.queues {
		close(q.held)
	}
}

// takeIn gives each new sync its turn. Turns are planned, so a late release does not delay the next.
func (f *filter) takeIn(listener uintptr) {
	for n, ok := receive(listener); ok; n, ok = receive(listener) {
		now, pid := time.Now(), f.processOf(int(n.thread))
		q := f.queues[pid]
		if q == nil {
			q = &queue{held: make(chan heldSync, maxHeld)}
			f.queues[pid] = q
			go f.serve(q.held)
		}
		if q.free.Before(now) {
			q.free = now
		}
		q.free = q.free.Add(f.charge(pid))
		q.held <- heldSync{n.id, q.free}
	}
}

// processOf returns the id of a thread's process, or 0 if it has ended.
func (f *filter) processOf(thread int) (pid int) {
	for pid := range f.queues {
		// Signal 0 only checks that the thread is in the process, at far less cost than /proc.
		if unix.Tgkill(pid, thread, 0) == nil {
			return pid
		}
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	_, rest, _ := strings.Cut(string(status), "\nTgid:")
	_, _ = fmt.Sscan(rest, &pid)
	return pid
}

func (f *filter) serve(held <-chan heldSync) {
	alarm := newAlarm()
	defer alarm.close()
	for s := range held {
		alarm.sleepUntil(s.due)
		_ = f.conn.Control(func(listener uintptr) { release(listener, s.id) }) // closing it releases all
	}
}

// An alarm is a timerfd, since Go's timers may be a millisecond late.
type alarm struct {
	fd   int
	file *os.File // nil if the system had none to give
}

func newAlarm() alarm {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return alarm{}
	}
	return alarm{fd, os.NewFile(uintptr(fd), "timerfd")}
}

func (a alarm) sleepUntil(due time.Time) {
	left := time.Until(due)
	if left > 0 && a.file != nil && unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(left))}, nil) == nil {
		var expirations [8]byte
		_, _ = a.file.Read(expirations[:])
	}
	time.Sleep(time.Until(due)) // only if the timerfd failed
}

func (a alarm) close() { _ = a.file.Close() }
