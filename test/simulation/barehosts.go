package simulation

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// bareHosts runs a few groups with no controller, which is cheap and gives access to their
// logs. As with the controller's own group, every broker holds each, as a voter or not.
type bareHosts struct {
	*history

	mu     sync.Mutex
	wanted []replication.Placement // by group id
}

func newBareHosts(h *history) *bareHosts {
	d := &bareHosts{history: h, wanted: make([]replication.Placement, len(h.storages))}
	for id := range d.wanted {
		d.wanted[id].Voters = d.firstVoters(id)
	}
	return d
}

// firstVoters gives each group another preferred leader.
func (d *bareHosts) firstVoters(id int) []int32 {
	founders := d.founderIDs()
	first := id % len(founders)
	return slices.Concat(founders[first:], founders[:first])
}

func (d *bareHosts) placement(id int) replication.Placement {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.wanted[id]
}

func (d *bareHosts) open(p *process) error {
	for id, storage := range d.storages {
		r := d.model.newReplica(p, replication.GroupID(id), storage)
		handle, err := p.host.Open(replication.GroupConfig{
			ID: r.group.id, Name: fmt.Sprint(id), Voters: d.firstVoters(id), Storage: storage, Machine: r,
			Bootstrap: p.host.Founders()[p.id] == p.host.Folder(),
			Settings:  replication.Settings{Limits: log.Limits{SegmentBytes: 8 << 10}, WriteCaching: d.writeCaching},
		})
		if err != nil {
			return err
		}
		d.model.mu.Lock()
		r.handle = handle
		d.model.mu.Unlock()
		if err := p.host.Place(r.group.id, d.placement(id)); err != nil {
			return err
		}
	}
	return p.host.Reconciled()
}

func (d *bareHosts) check(p *process) {
	for _, r := range d.model.openedBy(p) {
		r.checkLog()
	}
}

func (d *bareHosts) placements() (map[replication.GroupID][]int32, error) {
	for _, b := range d.brokers {
		d.tellAll(b) // it may have been starting when it was first told
	}
	members := map[replication.GroupID][]int32{}
	for id := range d.storages {
		group, want := replication.GroupID(id), d.placement(id)
		for _, b := range d.brokers {
			p := b.current()
			if p == nil {
				return nil, fmt.Errorf("broker %d is not running", b.id)
			}
			if leader, ok := p.host.Leader(group); !ok || leader.CompletedEpoch != want.Epoch {
				return nil, fmt.Errorf("group %d should be at %+v, and broker %d knows the leader %+v", id, want, b.id, leader)
			}
		}
		members[group] = d.founderIDs()
	}
	return members, nil
}

func (d *bareHosts) tellAll(b *broker) {
	if p := b.current(); p != nil {
		for id := range d.storages {
			_ = p.host.Place(replication.GroupID(id), d.placement(id)) // it may just have stopped
		}
	}
}

func (d *bareHosts) fewestVoters() int {
	fewest := d.founders
	for id := range d.storages {
		fewest = min(fewest, len(d.placement(id).Voters))
	}
	return fewest
}

// move tells each broker at a time of its own, as a controller's followers learn of it.
func (d *bareHosts) move(fewest int) bool {
	dice, founders := d.faultDice, d.founderIDs()
	order, voters := sample(dice, founders, len(founders)), dice.between(fewest, len(founders))
	id := dice.IntN(len(d.storages))
	next := replication.Placement{Epoch: d.placement(id).Epoch + 1, Voters: order[:voters], NonVoters: order[voters:]}
	d.mu.Lock()
	d.wanted[id] = next
	d.mu.Unlock()
	d.trace.add("group %d is to move to %+v", id, next)
	for _, b := range d.brokers {
		lag := dice.duration(time.Millisecond, 2*time.Second)
		d.request(func(ctx context.Context) {
			notify.Sleep(ctx, lag, nil)
			if p := b.current(); p != nil {
				_ = p.host.Place(replication.GroupID(id), next) // it may just have stopped
			}
		})
	}
	return true
}
