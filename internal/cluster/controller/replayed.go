package controller

import (
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/iolock"
)

// replayInterval is how long one reading of the log stands in for the image.
const replayInterval = time.Second

// replayed is the image of a broker that has yet to hear from the controller's leader. Until
// then Raft applies nothing after the checkpoint, which may be as old as the cluster.
type replayed struct {
	registered atomic.Bool

	mu     iolock.Mutex
	image  *Image
	readAt time.Time
}

// Known is Image once the broker has registered. Before that it is what the whole of this
// broker's log leads to, which is for the operator's eyes and no basis for serving records.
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

// ExportLog returns the image that this broker's whole log leads to, for ImportImage.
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
