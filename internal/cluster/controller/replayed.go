package controller

import (
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/iolock"
)

// replayInterval is how long the result of a replay is cached.
const replayInterval = time.Second

// replayed caches the image that results from replaying this broker's whole log, committed or not.
// It is used until the broker has heard from the controller's leader. Until then Raft applies
// nothing after the checkpoint, which may be as old as the cluster.
type replayed struct {
	registered atomic.Bool

	mu     iolock.Mutex
	image  *Image
	readAt time.Time
}

// Known returns Image once the broker has registered. Before that it returns the result of
// replaying this broker's whole log. That may hold uncommitted commands, so it is only for showing
// to operators, and no basis for serving records.
func (c *Controller) Known() *Image {
	s := &c.replayed
	if s.registered.Load() {
		return c.Image()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.readAt) > replayInterval {
		if m, err := c.replay(); err == nil {
			s.image, s.readAt = m.applied, time.Now()
		}
	}
	if img := c.Image(); s.image == nil || img.index >= s.image.index {
		return img
	}
	return s.image
}

func (c *Controller) replay() (*machine, error) {
	m := newMachine(c.machine.founding)
	return m, c.group.Replay(m)
}

// ExportLog replays this broker's whole log, and returns the resulting image encoded for
// ImportImage.
func (c *Controller) ExportLog() ([]byte, error) {
	m, err := c.replay()
	if err != nil {
		return nil, err
	}
	return m.applied.snapshot(), nil
}

// ImportImage reads what ExportLog has returned on any broker.
func ImportImage(data []byte) (*Image, error) {
	m := newMachine(newImage())
	err := m.Restore(data)
	return m.applied, err
}
