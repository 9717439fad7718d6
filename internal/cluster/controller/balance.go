package controller

import (
	"slices"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

const (
	// MaxMoves is how many partitions are copied at once, and MaxMovesPerBroker how
	// many of them to one broker. Only moves that can get on count, so those that
	// wait never wait for each other.
	MaxMoves          = 32
	MaxMovesPerBroker = 8
	// maxReorders is about how many preferred leaders change at once.
	maxReorders = 64
	// noBroker is no broker's id.
	noBroker int32 = -1
)

// livenessView is what the controller's leader knows beyond the image.
type livenessView struct {
	alive func(broker int32) bool
	// lost reports whether a broker has been down so long that moves to it are given up.
	lost func(broker int32) bool
	// longLeaderless reports whether a moving partition has had no leader for as long.
	longLeaderless func(Partition) bool
	// reached reports whether a group has committed its aim.
	reached func(Partition) bool
}

// balancer decides the next steps towards a cluster in which nothing is moving,
// draining, crowded into a rack or uneven. It does no I/O.
//
// It comes to rest because each of its own moves, drains apart, lowers the first
// of these that it changes: the pairs of a partition's replicas that share a rack,
// and the unevenness of each topic's replicas, of all replicas, of each topic's
// leaders, and of all leaders. None of them depends on which brokers are up.
type balancer struct {
	livenessView
	draft    *Image
	changes  []change
	racks    racks
	eligible []int32 // the brokers that can be given replicas now
	staying  int     // the brokers that are not draining
	// topics leaves out the staging topics, which go where their targets go.
	topics []*topicLoad
	total  roleCounts    // of the goals in topics
	size   int           // their replicas
	held   map[int32]int // of all goals

	copying  int           // moves that count towards MaxMoves
	incoming map[int32]int // the same by receiver
	moving   int           // partitions with a move that can get on
	// deferred says that a move was held back for want of room.
	deferred bool
}

// topicLoad counts the goals of a topic's partitions.
type topicLoad struct {
	roleCounts
	name       string
	internal   bool
	partitions int32
	size       int // its replicas
	copies     int // 2 with a staging topic
}

// balance returns the changes that img calls for now.
func balance(img *Image, s livenessView) []change {
	b := newBalancer(img, s)
	if len(img.Recovering()) > 0 { // a move could delete the replica that a partition is to go on from
		b.advanceQuorum()
		return b.changes
	}
	b.advanceMoves()
	b.chooseVoters()
	b.each(b.repair)
	if b.draft.membership.Unbalanced && !b.deferred {
		if b.fillNewBrokers(); !b.deferred {
			b.balanceReplicas()
		}
		if b.copying == 0 {
			b.balanceLeaders()
		}
	}
	b.finishRound()
	b.advanceQuorum()
	return b.changes
}

func newBalancer(img *Image, s livenessView) *balancer {
	b := &balancer{livenessView: s, draft: img.draft(), racks: img.racks(), total: newRoleCounts(), held: map[int32]int{}, incoming: map[int32]int{}}
	for _, broker := range img.Staying() {
		b.staying++
		if broker.Host != "" && s.alive(broker.ID) {
			b.eligible = append(b.eligible, broker.ID)
		}
	}
	for _, t := range img.Topics() {
		if _, staging := delaymsg.Target(t.Name); staging {
			continue
		}
		load := &topicLoad{roleCounts: newRoleCounts(), name: t.Name, internal: t.Internal, partitions: int32(len(t.Partitions)), copies: img.copies(t.Name)}
		b.topics = append(b.topics, load)
		for _, p := range t.Partitions {
			b.count(load, p.TargetReplicas(), 1)
		}
	}
	return b
}

func (b *balancer) count(t *topicLoad, replicas []int32, n int) {
	t.count(replicas, n)
	b.total.count(replicas, n)
	t.size, b.size = t.size+n*len(replicas), b.size+n*len(replicas)
	for _, id := range replicas {
		b.held[id] += n * t.copies
	}
}

func (b *balancer) each(visit func(t *topicLoad, index int32, p Partition)) {
	for _, t := range b.topics {
		for i := range t.partitions {
			visit(t, i, b.draft.partition(t.name, i))
		}
	}
}

func (b *balancer) apply(changes ...change) {
	for _, c := range changes {
		if err := b.draft.change(c); err != nil {
			panic(err) // they name only what the draft holds
		}
	}
	b.changes = append(b.changes, changes...)
}

// move sends a partition to target now, and reports false if that must wait.
func (b *balancer) move(t *topicLoad, index int32, target []int32) bool {
	old := b.draft.partition(t.name, index)
	if !b.hasRoom(without(target, old.holders())) {
		b.deferred = true
		return false
	}
	b.count(t, old.TargetReplicas(), -1)
	b.count(t, target, 1)
	b.apply(b.draft.retarget(t.name, index, target, false)...)
	b.countMove(old, -1)
	b.countMove(b.draft.partition(t.name, index), 1)
	b.advanceMove(t, index, b.draft.partition(t.name, index))
	return true
}

// movable reports whether the balancer may move p of its own accord.
func (b *balancer) movable(p Partition) bool {
	return !p.Pinned && !p.Moving() && len(without(p.Replicas, b.eligible)) == 0
}

// finishRound removes the brokers that are drained, and notes when all is even.
func (b *balancer) finishRound() {
	needed, anyMoving := map[int32]bool{}, false
	note := func(p Partition) {
		for _, id := range p.Assigned() {
			needed[id] = true
		}
		anyMoving = anyMoving || p.Moving()
	}
	b.each(func(_ *topicLoad, _ int32, p Partition) { note(p) })
	note(b.draft.Quorum())
	for _, broker := range b.draft.Brokers() {
		if broker.Draining && !needed[broker.ID] {
			b.apply(change{Kind: removeBroker, Broker: Broker{ID: broker.ID}})
		}
	}
	allUp := !slices.ContainsFunc(b.draft.Brokers(), func(broker Broker) bool { return !slices.Contains(b.eligible, broker.ID) })
	if b.draft.membership.Unbalanced && allUp && !anyMoving {
		b.apply(change{Kind: markBalanced})
	}
}
