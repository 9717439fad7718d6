package vfs

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/base/capacity"
	"github.com/raftwood/raftwood/internal/base/notify"
)

// descriptors makes an open wait while the files' share is taken. Whoever keeps files
// open must stay well below that share, so that the rest comes free by itself.
var descriptors = sync.OnceValue(func() *semaphore.Weighted { return semaphore.NewWeighted(capacity.Process().Files()) })

// shortageTime is how long an open is tried again while something else has taken all descriptors.
const shortageTime = 30 * time.Second

var shortageBackoff = notify.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}

// takeDescriptor runs open, which keeps a descriptor if it succeeds. The caller then
// calls giveDescriptor once that is closed.
func takeDescriptor(open func() error) error {
	_ = descriptors().Acquire(context.Background(), 1) // only the context could fail it
	for began, failures := time.Now(), 1; ; failures++ {
		err := open()
		if short := errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE); short && time.Since(began) < shortageTime {
			time.Sleep(shortageBackoff.Delay(failures))
			continue
		}
		if err != nil {
			giveDescriptor()
		}
		return err
	}
}

func giveDescriptor() { descriptors().Release(1) }

// withDescriptor runs use, which closes what it opens, and may be run again.
func withDescriptor(use func() error) error {
	err := takeDescriptor(use)
	if err == nil {
		giveDescriptor()
	}
	return err
}
