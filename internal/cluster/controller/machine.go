package controller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync/atomic"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// machine is the controller's replicated state machine.
type machine struct {
	founding *Image
	applied  *Image

	published atomic.Pointer[publication]
	session   atomic.Pointer[replication.LeaderSession]
	failed    chan error
}

// unreadCommand is a command that a release of level 1 could not apply, or that came after such a
// command. That release kept them in its snapshots, and Restore applies them.
type unreadCommand struct {
	Index uint64 `json:"index"`
	Data  []byte `json:"data"`
}

type publication struct {
	image    *Image
	replaced chan struct{}
}

type snapshot struct {
	Version         int                        `json:"version"`
	Index           uint64                     `json:"index"`
	Level           formats.Level              `json:"level,omitempty"`
	Brokers         []Broker                   `json:"brokers"`
	Membership      membership                 `json:"roster"`
	Topics          []*Topic                   `json:"topics"`
	Groups          map[string]topic.Overrides `json:"groups,omitempty"`
	Settings        topic.Overrides            `json:"settings,omitempty"`
	Policy          *access.Policy             `json:"policy"`
	NextGroup       replication.GroupID        `json:"nextGroup"`
	NextProducerID  int64                      `json:"nextProducerId"`
	ProducerIDFloor int64                      `json:"producerIdFloor,omitempty"`
	Receipts        []receipt                  `json:"receipts,omitempty"`
	StoreClaim      StoreClaim                 `json:"storeClaim,omitzero"`
	Unread          []unreadCommand            `json:"unread,omitempty"`
}

func newMachine(founding *Image) *machine {
	m := &machine{founding: founding, applied: founding, failed: make(chan error, 1)}
	m.published.Store(&publication{founding, make(chan struct{})})
	return m
}

// Apply returns nil, or the error that kept the command from taking effect.
func (m *machine) Apply(e log.Entry) any {
	next, err := m.applied.after(e.Index, e.Data)
	if next == nil {
		return m.fail(fmt.Errorf("%w: %w", replication.ErrUnknownEntry, err))
	}
	m.advance(next)
	return err
}

// fail reports err on Controller.Failed, so that the broker stops, and returns it.
func (m *machine) fail(err error) error {
	select {
	case m.failed <- err:
	default:
	}
	return err
}

// Freeze copies nothing, since an image never changes.
func (m *machine) Freeze() func() []byte { return m.applied.snapshot }

func (img *Image) snapshot() []byte {
	version := formatVersion
	if img.level != 0 {
		version = leveledVersion
	}
	return encode(snapshot{
		Version: version, Index: img.index, Level: img.level, Brokers: img.Brokers(), Topics: img.Topics(), Groups: img.groups, Settings: img.ClusterOverrides(),
		NextGroup: img.nextGroup, NextProducerID: img.nextProducerID, Receipts: img.receipts, Membership: img.membership, Policy: img.policy,
		ProducerIDFloor: img.producerIDFloor,
		StoreClaim:      img.storeClaim,
	})
}

func (m *machine) Restore(state []byte) error {
	if len(state) == 0 {
		m.applied = m.founding
		return nil
	}
	var s snapshot
	if err := decode("snapshot", state, &s); err != nil {
		return m.fail(err)
	}
	img := newImage()
	if err := img.raise(s.Level); err != nil {
		return m.fail(err)
	}
	img.index, img.nextGroup, img.nextProducerID, img.receipts = s.Index, s.NextGroup, s.NextProducerID, s.Receipts
	img.membership, img.policy = s.Membership, cmp.Or(s.Policy, img.policy)
	img.storeClaim = s.StoreClaim
	img.producerIDFloor = s.ProducerIDFloor
	for _, b := range s.Brokers {
		img.brokers[b.ID] = b
	}
	img.setCluster(s.Settings)
	for _, t := range s.Topics {
		img.put(*t)
	}
	maps.Copy(img.groups, s.Groups)
	for _, c := range s.Unread {
		var err error
		if img, err = img.after(c.Index, c.Data); img == nil {
			return m.fail(err)
		}
	}
	m.advance(img)
	return nil
}

func (m *machine) Lead(l *replication.LeaderSession) { m.session.Store(l) }

// advance makes img the applied state, and publishes it if it is newer. So while a replica replays
// its log from an older snapshot, readers keep the newer image.
func (m *machine) advance(img *Image) {
	m.applied = img
	if old := m.published.Load(); img.index > old.image.index {
		m.published.Store(&publication{img, make(chan struct{})})
		close(old.replaced)
	}
}

// reach waits until the published image is at least as new as index.
func (m *machine) reach(ctx context.Context, index uint64) error {
	for {
		p := m.published.Load()
		if p.image.index >= index {
			return nil
		}
		select {
		case <-p.replaced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
