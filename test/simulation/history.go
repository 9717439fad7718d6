package simulation

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/replication"
)

const (
	// recoveryTimeout is how long a healed cluster may take to be whole again.
	recoveryTimeout = 2 * time.Minute
	// maxAmbushes bounds those of a round, since each can lead to the next.
	maxAmbushes = 10
)

// history is one run of a cluster. It has a few rounds, each a time of faults, and then a time
// without any in which the cluster must recover.
type history struct {
	scenario
	root       string
	trace      trace
	model      model
	network    *network
	deployment deployment
	faultDice  dice
	clientDice dice

	ctx     context.Context // ends with the history
	tasks   sync.WaitGroup
	pending atomic.Int32 // requests without an answer
	// milestones takes a broker that has just logged something about a group, if a step is waiting.
	milestones chan *broker

	// The fields below belong to the goroutine that takes the steps.

	brokers  []*broker // all that there have been, by id
	injected map[faultKind]int
	healed   context.Context // ends when the round's faults do
	// forgetful are the brokers that may lose what they have acknowledged in this round. They
	// are a minority of each group's voters, or one of a pair.
	forgetful       []*broker
	slowestRecovery time.Duration
}

// deployment is what runs on the hosts.
type deployment interface {
	// open starts the groups of a process whose host has started.
	open(p *process) error
	// check is called after each step.
	check(p *process)
	// placements returns the members of each group, or what keeps the groups from being at rest.
	placements() (map[replication.GroupID][]int32, error)
	// fewestVoters returns how many the smallest group has, or is on its way to.
	fewestVoters() int
	// move gives a group other voters, at least fewest of them, and reports whether it did.
	move(fewest int) bool
}

func newHistory(s scenario, root string) *history {
	h := &history{scenario: s, root: root, faultDice: newDice(s.seed, faultStream), clientDice: newDice(s.seed, clientStream), injected: map[faultKind]int{}}
	h.model.trace, h.model.winners = &h.trace, map[election]int32{}
	h.network = newNetwork(newDice(s.seed, networkStream), s.latency)
	if s.withController {
		h.deployment = newControlled(h)
	} else {
		h.deployment = newBareHosts(h)
	}
	return h
}

// run must be called in a synctest bubble. It returns the virtual time that the history took.
func (h *history) run() time.Duration {
	h.trace.began = time.Now()
	h.milestones = make(chan *broker)
	var end context.CancelFunc
	h.ctx, end = context.WithCancel(context.Background())
	for range h.founders {
		h.addBroker(0)
	}
	// Some histories have faults during the founding too.
	if h.faultDice.chance(0.25) || h.recover() {
		for round := 0; round < h.rounds && h.model.failure() == nil; round++ {
			h.disturb()
			h.recover()
		}
	}
	took := time.Since(h.trace.began)
	h.trace.freeze()
	end()
	for _, b := range h.brokers {
		b.kill(0)
	}
	h.tasks.Wait()
	time.Sleep(time.Minute) // for the goroutines that nothing waits for; synctest reports any that stay
	return took
}

// addBroker starts a founder, or with a contact a broker that joins.
func (h *history) addBroker(contact int32) {
	id := int32(len(h.brokers) + 1)
	disk, err := newDisk(filepath.Join(h.root, strconv.Itoa(int(id))), newDice(h.seed, diskStream+uint64(id)), h.syncTime)
	if err != nil {
		h.model.fail(simulatorFault, "%v", err)
	}
	if h.losesAll {
		disk.LoseAllUnsynced()
	}
	b := &broker{history: h, id: id, disk: disk, contact: contact, wake: make(chan struct{}, 1)}
	b.wanted, b.retire = context.WithCancel(h.ctx)
	h.brokers = append(h.brokers, b)
	h.tasks.Go(b.keepRunning)
}

// members returns the brokers that have not left.
func (h *history) members() []*broker {
	return slices.DeleteFunc(slices.Clone(h.brokers), func(b *broker) bool { return b.wanted.Err() != nil })
}

// disturb takes steps with faults for some seconds, and then ends the faults.
func (h *history) disturb() {
	d := h.faultDice
	var heal context.CancelFunc
	h.healed, heal = context.WithCancel(h.ctx)
	defer heal()
	for _, b := range h.forgetful {
		if slices.Contains(h.faults, rollback) && !b.disk.hasBackup {
			h.backUp(b)
		}
	}
	length := d.duration(4*time.Second, 15*time.Second)
	for began, ambushes := time.Now(), 0; time.Since(began) < length && h.model.failure() == nil; {
		if d.chance(float64(h.stepTime) / float64(h.faultTime)) {
			h.inject(pick(d, h.faults), h.chooseTarget())
		}
		h.useGroup()
		select {
		case <-time.After(time.Duration(d.ExpFloat64() * float64(h.stepTime))):
		case b := <-h.milestones:
			if ambushes < maxAmbushes && h.clientDice.chance(h.ambushes) {
				ambushes++
				time.Sleep(h.clientDice.duration(time.Microsecond, 8*(h.latency+h.syncTime)))
				synctest.Wait()
				h.inject(pick(d, h.faults), b)
			}
		}
		h.check()
	}
	h.trace.add("HEAL")
	for _, b := range h.brokers {
		b.disk.trap.Store(nil)
		b.skew.Store(0)
		if b.current() == nil {
			notify.Poke(b.wake)
		}
	}
}

// check ends each step. It waits until every goroutine is idle, and checks the cluster.
func (h *history) check() {
	synctest.Wait()
	m := &h.model
	for _, b := range h.brokers {
		if p := b.current(); p != nil {
			h.deployment.check(p)
			h.checkClaims(p)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, g := range m.groups {
		m.checkReads(g)
	}
}

// checkClaims looks at the leaders that a broker would tell its clients of.
func (h *history) checkClaims(p *process) {
	m := &h.model
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, g := range m.groups {
		if leader, ok := p.host.Leader(g.id); ok {
			m.checkLeader(g, leader.Term, leader.Node)
		}
	}
}

// recover takes steps until the cluster is whole, and reports whether it came to be.
func (h *history) recover() bool {
	h.forgetful = nil
	before := map[*group]int{}
	for began := time.Now(); h.model.failure() == nil; {
		time.Sleep(100 * time.Millisecond)
		h.check()
		obstacle := h.obstacle(before)
		if obstacle == nil {
			h.trace.add("RECOVERED")
			h.slowestRecovery = max(h.slowestRecovery, time.Since(began))
			if voters := h.deployment.fewestVoters(); h.canForget() && voters > 1 && h.faultDice.chance(0.8) {
				h.forgetful = sample(h.faultDice, h.members(), h.faultDice.between(1, max(1, (voters-1)/2)))
			}
			return true
		}
		if time.Since(began) > recoveryTimeout {
			h.model.fail(noProgress, "after %v, %v", recoveryTimeout, obstacle)
		}
	}
	return false
}

// obstacle returns nil if every broker runs, no move is under way, each group has acknowledged
// a new write, and each of its replicas is clean and has applied that. It makes those writes,
// and keeps in before each group's length without them.
func (h *history) obstacle(before map[*group]int) error {
	for _, b := range h.members() {
		if p := b.current(); p == nil || p.running.Err() != nil {
			return fmt.Errorf("broker %d is not running", b.id)
		}
	}
	placements, err := h.deployment.placements()
	if err != nil {
		return err
	}
	if h.pending.Load() > 0 {
		return fmt.Errorf("%d requests have no answer", h.pending.Load())
	}
	ids := slices.Sorted(maps.Keys(placements))
	for _, id := range ids {
		if lacking := h.lacksProgress(id, placements[id], before); err == nil {
			err = lacking
		}
	}
	if err != nil {
		return err
	}

	for _, b := range h.members() {
		p := b.current()
		if p == nil {
			return fmt.Errorf("broker %d has stopped", b.id)
		}
		states, err := p.host.ReplicaStates(ids, false)
		if err != nil {
			return fmt.Errorf("broker %d: %w", b.id, err)
		}
		for _, id := range ids {
			if s := states[id]; slices.Contains(placements[id], b.id) && (!s.Clean || len(s.Voters) == 2 && !s.Paired) {
				return fmt.Errorf("group %d on broker %d is %+v", id, b.id, s)
			}
		}
	}
	return nil
}

func (h *history) lacksProgress(id replication.GroupID, members []int32, before map[*group]int) error {
	if h.withController && id == controllerGroup {
		return nil
	}
	m := &h.model
	m.mu.Lock()
	g := m.group(id)
	if _, ok := before[g]; !ok {
		before[g] = len(g.committed)
	}
	written := g.observed > before[g]
	behind := slices.IndexFunc(members, func(node int32) bool {
		return !slices.ContainsFunc(g.replicas, func(r *replica) bool {
			return r.process.id == node && r.process.isAlive() && r.applied == len(g.committed)
		})
	})
	m.mu.Unlock()
	if !written {
		for _, r := range h.leadersOf(g) {
			h.write(r)
		}
		return fmt.Errorf("group %d takes no write", id)
	}
	if behind >= 0 {
		return fmt.Errorf("group %d on broker %d is behind", id, members[behind])
	}
	return nil
}
