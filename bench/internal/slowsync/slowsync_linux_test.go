//go:build amd64 || arm64

package slowsync

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/raftwood/raftwood/test/rig/wait"
)

const childVariable = "SLOWSYNC_CHILD"

// badFile makes a call fail in the kernel, which shows that it ran, and spares the disk.
const badFile = -1

func msync(flags int) error {
	page, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_ANON|unix.MAP_PRIVATE)
	return errors.Join(err, unix.Msync(page, flags))
}

var children = map[string]func() error{
	"fsync":       func() error { return unix.Fsync(badFile) },
	"fdatasync":   func() error { return unix.Fdatasync(badFile) },
	"syncfs":      func() error { return unix.Syncfs(badFile) },
	"range-wait":  func() error { return unix.SyncFileRange(badFile, 0, 0, unix.SYNC_FILE_RANGE_WAIT_AFTER) },
	"range-start": func() error { return unix.SyncFileRange(badFile, 5, 5, unix.SYNC_FILE_RANGE_WRITE) },
	"msync":       func() error { return msync(unix.MS_SYNC) },
	"msync-async": func() error { return msync(unix.MS_ASYNC) },
	"crowd": func() error {
		var threads sync.WaitGroup
		for range 10 {
			threads.Go(func() { _ = unix.Fsync(badFile) })
		}
		threads.Wait()
		return nil
	},
}

// TestMain makes the test program a child, which prints how long its calls took and their error.
func TestMain(m *testing.M) {
	if child := children[os.Getenv(childVariable)]; child != nil {
		began := time.Now()
		err := child()
		fmt.Print(time.Since(began), " ", err)
		return
	}
	m.Run()
}

func newThrottle(t *testing.T) *Throttle {
	throttle, err := New()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = throttle.Close() })
	return throttle
}

func startChild(t *testing.T, throttle *Throttle, name string, args ...string) *exec.Cmd {
	t.Helper()
	args = append(args, os.Args[0])
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Env, cmd.Stdout = append(os.Environ(), childVariable+"="+name, "GORACE=atexit_sleep_ms=0"), new(strings.Builder)
	if err := throttle.Start(cmd); err != nil {
		t.Fatal(err)
	}
	return cmd
}

func finish(t *testing.T, cmd *exec.Cmd) (took time.Duration, result string) {
	t.Helper()
	err := cmd.Wait()
	text, result, _ := strings.Cut(fmt.Sprint(cmd.Stdout), " ")
	took, unreadable := time.ParseDuration(text)
	if err != nil || unreadable != nil {
		t.Fatal(err, unreadable)
	}
	return took, result
}

func TestCallsThatWaitAreHeldAndStillRun(t *testing.T) {
	const cost, refused, done = 20 * time.Millisecond, "bad file descriptor", "<nil>"
	throttle := newThrottle(t)
	throttle.Slow(cost)
	for name, want := range map[string]struct {
		syncs  int64
		result string
	}{
		"fsync": {1, refused}, "fdatasync": {1, refused}, "syncfs": {1, refused}, "range-wait": {1, refused}, "msync": {1, done},
		"range-start": {0, refused}, "msync-async": {0, done},
		"crowd": {10, done}, // they take turns
	} {
		cmd := startChild(t, throttle, name)
		took, result := finish(t, cmd)
		if syncs := throttle.Count(cmd.Process.Pid); syncs != want.syncs || result != want.result || took < time.Duration(syncs)*cost {
			t.Errorf("%s: %d syncs in %v gave %q, want %+v", name, syncs, took, result, want)
		}
	}
}

func TestEachProcessHasItsOwnDisk(t *testing.T) {
	throttle := newThrottle(t)
	lift := throttle.Slow(time.Hour)
	stuck := startChild(t, throttle, "fsync")
	wait.For(t, "the first child's sync", func() bool { return throttle.Count(stuck.Process.Pid) == 1 })
	finish(t, startChild(t, nil, "fsync"))
	lift()
	finish(t, startChild(t, throttle, "fsync"))
	if err := stuck.Process.Kill(); err != nil || stuck.Wait() == nil {
		t.Errorf("the held child could not be killed (%v), or had ended: %v", err, stuck.Stdout)
	}
}

func TestDescendantsAreSlowed(t *testing.T) {
	const cost = 20 * time.Millisecond
	throttle := newThrottle(t)
	throttle.Slow(cost)
	shell := startChild(t, throttle, "crowd", "sh", "-c", `"$0"; true`)
	if took, _ := finish(t, shell); took < 10*cost || throttle.Count(shell.Process.Pid) != 0 {
		t.Errorf("10 syncs took %v, and the shell is charged %d", took, throttle.Count(shell.Process.Pid))
	}
}
