package simulation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/cluster/replicas"
	"github.com/raftwood/raftwood/replication"
)

const (
	controllerGroup replication.GroupID = 0
	// maxJoins bounds the brokers that a history adds.
	maxJoins = 3
)

var (
	internalTopics = []string{controller.GroupsTopic, controller.TransactionsTopic, controller.QueuesTopic}
	userTopics     = []string{"first", "second", "third"}
)

// controlled runs the controller and the replica set on each host, as a node does. Every
// partition has the simulator's state machine.
type controlled struct {
	*history
	newest  atomic.Pointer[controller.Image] // that any broker has shown
	images  map[uint64]string                // by index
	checked map[int32]*controller.Image      // by broker
	drained []int32                          // all that were asked to leave
	quorum  group                            // the controller's own, of which only the leaders are known
	created int                              // of userTopics
}

func newControlled(h *history) *controlled {
	return &controlled{history: h, quorum: group{leaders: map[uint64]int32{}}, images: map[uint64]string{}, checked: map[int32]*controller.Image{}}
}

func (d *controlled) open(p *process) (err error) {
	if p.controller, err = controller.Open(p.host, p.logger); err != nil {
		return err
	}
	p.onClose(p.controller.Close)
	if err := d.register(p); err != nil {
		return err
	}
	machines := map[string]func(int32) replication.StateMachine{}
	for _, name := range slices.Concat(internalTopics, userTopics) {
		machines[name] = func(index int32) replication.StateMachine {
			t, _ := p.controller.Image().Topic(name) // no topic is ever deleted
			return d.model.newReplica(p, t.Partitions[index].Group, replication.StateLog)
		}
	}
	p.onClose(replicas.Start(replicas.Config{Host: p.host, Controller: p.controller, Machines: machines, Logger: p.logger}).Close)
	return nil
}

// register waits for the controller's leader, unless the host fails first.
func (d *controlled) register(p *process) error {
	ctx, cancel := context.WithCancel(p.running)
	defer cancel()
	registered := make(chan error, 1)
	go func() { registered <- p.controller.Register(ctx, addressOf(p.id).String(), 9092, "", "") }()
	select {
	case err := <-registered:
		return err
	case err := <-p.host.Failed():
		cancel()
		return errors.Join(err, <-registered)
	}
}

// check compares the broker's metadata with what others have had at the same index, and
// now and then reads it through the controller's leader.
func (d *controlled) check(p *process) {
	if leader, ok := p.host.Leader(controllerGroup); ok {
		d.model.mu.Lock()
		d.model.checkLeader(&d.quorum, leader.Term, leader.Node)
		d.model.mu.Unlock()
	}
	img := p.controller.Image()
	if newest := d.newest.Load(); newest == nil || img.Index() > newest.Index() {
		d.newest.Store(img)
	}
	for _, id := range img.Removed() {
		// A broker that has lost its folder may have nobody left to tell it.
		if b := d.brokers[id-1]; b.current() == nil {
			b.retire()
		}
	}
	if d.checked[p.id] != img {
		d.checked[p.id] = img
		encoded, _ := json.Marshal([]any{img.Brokers(), img.Quorum(), img.Topics()}) // no field can fail
		if other, ok := d.images[img.Index()]; ok && other != string(encoded) {
			d.model.fail(commitChanged, "at index %d of the controller, broker %d has\n%s\nand another has had\n%s", img.Index(), p.id, encoded, other)
		}
		d.images[img.Index()] = string(encoded)
	}
	if d.healed != nil && d.healed.Err() == nil && d.clientDice.chance(0.05) {
		seen := d.newest.Load().Index()
		d.request(func(ctx context.Context) {
			if p.controller.Sync(ctx) == nil && p.controller.Image().Index() < seen {
				d.model.fail(staleRead, "broker %d is at index %d of the controller after a Sync, and %d was seen before", p.id, p.controller.Image().Index(), seen)
			}
		})
	}
}

func (d *controlled) placements() (map[replication.GroupID][]int32, error) {
	img := d.newest.Load()
	if img == nil || img.Balancing() || img.Quorum().Moving() {
		return nil, errors.New("the balancer is at work")
	}
	members := map[replication.GroupID][]int32{}
	for _, b := range d.members() {
		listed, ok := img.Broker(b.id)
		if p := b.current(); p == nil || !ok || listed.Draining || p.controller.Image().Index() != img.Index() || !p.controller.HasLeader() {
			return nil, fmt.Errorf("broker %d is not a settled member: %+v", b.id, listed)
		}
		members[controllerGroup] = append(members[controllerGroup], b.id)
	}
	for _, t := range img.Topics() {
		for _, p := range t.Partitions {
			if p.Moving() {
				return nil, fmt.Errorf("a partition of %s is moving: %+v", t.Name, p)
			}
			members[p.Group] = p.Replicas
		}
	}
	return members, nil
}

func (d *controlled) fewestVoters() int {
	img := d.newest.Load()
	fewest := len(img.Quorum().TargetReplicas())
	for _, t := range img.Topics() {
		for _, p := range t.Partitions {
			fewest = min(fewest, len(p.TargetReplicas()))
		}
	}
	return fewest
}

// staying returns the brokers that are known to be members, and were never asked to leave.
func (d *controlled) staying() (ids []int32) {
	if img := d.newest.Load(); img != nil {
		for _, b := range img.Brokers() {
			if !slices.Contains(d.drained, b.ID) {
				ids = append(ids, b.ID)
			}
		}
	}
	return ids
}

// submit sends an operation through a random broker, and reports false if that is down.
func (d *controlled) submit(op controller.Operation) bool {
	p := pick(d.faultDice, d.members()).current()
	if p == nil {
		return false
	}
	encoded, _ := json.Marshal(op) // no field can fail
	d.trace.add("the operator asks broker %d for %s", p.id, encoded)
	d.request(func(ctx context.Context) {
		d.trace.add("the answer to %s is %v", encoded, p.controller.Submit(ctx, []controller.Operation{op}, controller.Options{})[0])
	})
	return true
}

// replicaCount returns false if too few brokers stay.
func (d *controlled) replicaCount(fewest int) (int, bool) {
	most := min(3, len(d.staying()))
	if fewest = max(fewest, 2); fewest > most {
		return 0, false
	}
	return pick(d.faultDice, []int{fewest, most, most}), true
}

func (d *controlled) createTopic(fewest int) bool {
	count, ok := d.replicaCount(fewest)
	if !ok || d.created == len(userTopics) {
		return false
	}
	name := userTopics[d.created]
	d.created++
	return d.submit(controller.Operation{Create: &controller.Create{Topic: name, ID: uuid.NewSHA1(uuid.Nil, []byte(name)), Partitions: 1, Replicas: int16(count)}})
}

// move reassigns one of the busy groups.
func (d *controlled) move(fewest int) bool {
	count, ok := d.replicaCount(fewest)
	g := d.busyGroup(d.faultDice)
	if !ok || g == nil {
		return false
	}
	for _, t := range d.newest.Load().Topics() {
		if at := slices.IndexFunc(t.Partitions, func(p controller.Partition) bool { return p.Group == g.id }); at >= 0 {
			return d.submit(controller.Operation{Reassign: &controller.Reassign{Topic: t.Name, Partition: int32(at), Replicas: sample(d.faultDice, d.staying(), count)}})
		}
	}
	return false
}

func (d *controlled) join() bool {
	staying := d.staying()
	if len(staying) == 0 || len(d.brokers) == d.founders+maxJoins {
		return false
	}
	contact := pick(d.faultDice, staying)
	d.trace.add("broker %d is to join through broker %d", len(d.brokers)+1, contact)
	d.addBroker(contact)
	return true
}

// drain spares the contact of a broker that is still joining, which knows no other member.
func (d *controlled) drain(b *broker, fewestBrokers int) bool {
	staying := d.staying()
	needed := slices.ContainsFunc(d.members(), func(joiner *broker) bool {
		return joiner.contact == b.id && !slices.Contains(staying, joiner.id)
	})
	if needed || len(staying) <= fewestBrokers || !slices.Contains(staying, b.id) ||
		!d.submit(controller.Operation{Decommission: &controller.Decommission{Broker: b.id}}) {
		return false
	}
	d.drained = append(d.drained, b.id)
	return true
}
