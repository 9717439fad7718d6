package controller

import (
	"slices"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

const (
	// MaxMoves is how many partitions are copied at once, and MaxMovesPerBroker how many of them to
	// one broker. Only moves that can make progress count, so stalled moves never block the others.
	MaxMoves          = 32
	MaxMovesPerBroker = 8
	// maxReorders is about how many preferred leaders change at once.
	maxReorders = 64
	// noBroker stands where there is no broker id.
	noBroker int32 = -1
)

// livenessView is what the controller's leader knows beyond the image: which brokers are up, and
// what the partitions' leaders report.
type livenessView struct {
	alive func(broker int32) bool
	// lost reports whether a broker has been down for longer than lostAfter. The balancer then
	// gives up its moves to that broker.
	lost func(broker int32) bool
	// longLeaderless reports whether a moving partition has had no leader for longer than
	// lostAfter.
	longLeaderless func(Partition) bool
	// reached reports whether a partition's Raft group has committed its target assignment.
	reached func(Partition) bool
}

// balancer decides the next steps towards a cluster in which no partition is moving, no broker is
// draining, and replicas are spread evenly over racks and brokers. It does no I/O.
//
// It terminates because, drains apart, each move that it starts lowers the following measures in
// lexicographic order: the pairs of a partition's replicas that share a rack, the imbalance of each
// topic's replicas, of all replicas, of each topic's leaders, and of all leaders. None of these
// depends on which brokers are up.
type balancer struct {
	livenessView
	draft    *Image
	changes  []change
	racks    racks
	eligible []int32 // the brokers that can be given replicas now
	staying  int     // how many brokers are not draining
	// topics leaves out the staging topics, which always move with the topics that they feed.
	topics []*topicLoad
	total  roleCounts    // counts the target replicas of topics
	size   int           // how many replicas that is in all
	held   map[int32]int // target replicas by broker, including those of staging topics

	copying  int           // moves that count towards MaxMoves
	incoming map[int32]int // those moves by receiving broker
	moving   int           // partitions with a move that can make progress
	// deferred is set when a move had to wait for MaxMoves or MaxMovesPerBroker.
	deferred bool
}

// topicLoad counts the target replicas of a topic's partitions.
type topicLoad struct {
	roleCounts
	name       string
	internal   bool
	partitions int32
	size       int // how many replicas it has in all
	copies     int // 2 if it has a staging topic, or else 1
}

// balance returns the changes that img calls for now.
func balance(img *Image, s livenessView) []change {
	b := newBalancer(img, s)
	if len(img.Recovering()) > 0 { // a move could delete the replica from which a partition is to be recovered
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
			panic(err) // the balancer names only what the draft holds
		}
	}
	b.changes = append(b.changes, changes...)
}

// move starts moving a partition to target. It returns false, and does nothing, if too many copies
// are under way.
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

// movable reports whether the balancer may move p to improve the balance: no operator has pinned
// it, it is not moving, and all its brokers are up and not draining.
func (b *balancer) movable(p Partition) bool {
	return !p.Pinned && !p.Moving() && len(without(p.Replicas, b.eligible)) == 0
}

// finishRound removes the draining brokers that hold nothing any more, and marks the cluster as
// balanced if all brokers are up and nothing is moving.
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
