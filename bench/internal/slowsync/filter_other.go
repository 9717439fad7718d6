//go:build !linux || !(amd64 || arm64)

package slowsync

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"time"
)

type filter struct{}

func newFilter(func(pid int) time.Duration) (*filter, error) {
	return nil, fmt.Errorf("syncs can be slowed only on Linux on amd64 or arm64, not on %s/%s", runtime.GOOS, runtime.GOARCH)
}

func (*filter) start(*exec.Cmd) error { return errors.ErrUnsupported }
func (*filter) close() error          { return nil }
