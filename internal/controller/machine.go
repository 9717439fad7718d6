package controller

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"sync/atomic"

	"github.com/raftwood/raftwood/internal/access"
	"github.com/raftwood/raftwood/internal/topic"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// machine is the controller's replicated state machine.
type machine struct {
	founding *Image
	applied  *Image
	// unread holds the first command that this release could not apply, and
	// all after it. Snapshots carry them, for a release that can.
	unread []unreadCommand

	published atomic.Pointer[publication]
	lead      atomic.Pointer[replication.Lead]
	failed    chan error
}

type unreadCommand struct {
	Index uint64 `json:"index"`
	Data  []byte `json:"data"`
}

type publication struct {
	image    *Image
	replaced chan struct{}
}

type snapshot struct {
	Version        int                        `json:"version"`
	Index          uint64                     `json:"index"`
	Brokers        []Broker                   `json:"brokers"`
	Roster         roster                     `json:"roster"`
	Topics         []*Topic                   `json:"topics"`
	Groups         map[string]topic.Overrides `json:"groups,omitempty"`
	Policy         *access.Policy             `json:"policy"`
	NextGroup      replication.GroupID        `json:"nextGroup"`
	NextProducerID int64                      `json:"nextProducerId"`
	Receipts       []receipt                  `json:"receipts,omitempty"`
	Unread         []unreadCommand            `json:"unread,omitempty"`
}

func newMachine(founding *Image) *machine {
	m := &machine{founding: founding, applied: founding, failed: make(chan error, 1)}
	m.published.Store(&publication{founding, make(chan struct{})})
	return m
}

// Apply returns nil, or the error that kept the command from taking effect.
func (m *machine) Apply(e log.Entry) any {
	if len(m.unread) > 0 {
		m.unread = append(m.unread, unreadCommand{e.Index, bytes.Clone(e.Data)})
		return errOvertaken
	}
	next, err := m.applied.after(e.Index, e.Data)
	if next == nil {
		m.unread = []unreadCommand{{e.Index, bytes.Clone(e.Data)}}
		select {
		case m.failed <- err:
		default:
		}
		return err
	}
	m.advance(next)
	return err
}

func (m *machine) Snapshot() []byte {
	img := m.applied
	return encode(snapshot{
		Version: formatVersion, Index: img.index, Brokers: img.Brokers(), Topics: img.Topics(), Groups: img.groups,
		NextGroup: img.nextGroup, NextProducerID: img.nextProducerID, Receipts: img.receipts, Unread: m.unread,
		Roster: img.roster, Policy: img.policy,
	})
}

func (m *machine) Restore(state []byte) error {
	if len(state) == 0 {
		m.applied, m.unread = m.founding, nil
		return nil
	}
	var s snapshot
	if err := decode("snapshot", state, &s); err != nil {
		return err
	}
	img := newImage()
	img.index, img.nextGroup, img.nextProducerID, img.receipts = s.Index, s.NextGroup, s.NextProducerID, s.Receipts
	img.roster, img.policy = s.Roster, cmp.Or(s.Policy, img.policy)
	for _, b := range s.Brokers {
		img.brokers[b.ID] = b
	}
	for _, t := range s.Topics {
		img.put(t)
	}
	maps.Copy(img.groups, s.Groups)
	m.unread = nil
	m.advance(img)
	for _, c := range s.Unread {
		m.Apply(log.Entry{Index: c.Index, Data: c.Data})
	}
	return nil
}

func (m *machine) Lead(l *replication.Lead) { m.lead.Store(l) }

// advance makes img the applied state. The published image never goes back:
// while a restored replica replays its log, the broker keeps what it knew.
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
