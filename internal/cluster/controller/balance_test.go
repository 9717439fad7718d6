package controller

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/google/uuid"
	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/replication"
)

// world is a sim with Raft groups that follow their assignment when it says so.
type world struct {
	*sim
	t        rapid.TB
	groups   map[replication.GroupID]*modelGroup
	noneLost bool // no broker counts as lost
	copies   int  // replicas made by moves, those of staging topics apart
}

type modelGroup struct {
	voters         []int32
	completedEpoch uint64
	leaderless     bool // for good, whoever is up
}

// newWorld founds a cluster with a broker for each rack name.
func newWorld(t rapid.TB, racks ...string) *world {
	w := &world{sim: newSim(len(racks)), t: t, groups: map[replication.GroupID]*modelGroup{}, noneLost: true}
	for i, rack := range racks {
		w.register(int32(i+1), rack)
	}
	return w
}

func (w *world) register(id int32, rack string) {
	w.send(request{Register: &Broker{ID: id, Host: "h", Port: id, Rack: rack, Folder: fmt.Sprint("folder-", id)}})
}

func (w *world) join(rack string) int32 {
	id := int32(len(w.image().brokers) + len(w.image().Removed()) + 1)
	w.register(id, rack)
	return id
}

func (w *world) group(p Partition) *modelGroup {
	if w.groups[p.Group] == nil {
		w.groups[p.Group] = &modelGroup{voters: p.Replicas}
	}
	return w.groups[p.Group]
}

func (w *world) each(visit func(name string, index int32, p Partition)) {
	visit("", 0, w.image().Quorum())
	for _, t := range w.image().Topics() {
		for i, p := range t.Partitions {
			visit(t.Name, int32(i), p)
		}
	}
}

// plan runs the balancer once, and reports whether it did anything.
func (w *world) plan() bool {
	before := w.image()
	w.each(func(_ string, _ int32, p Partition) { w.group(p) })
	changes := balance(before, livenessView{
		alive:          w.alive,
		lost:           func(id int32) bool { return w.down[id] && !w.noneLost },
		longLeaderless: func(p Partition) bool { return w.group(p).leaderless && !w.noneLost },
		reached:        func(p Partition) bool { return w.group(p).completedEpoch == p.TargetAssignment.Epoch },
	})
	if len(changes) > 0 {
		if err := w.commit(encode(command{Version: formatVersion, Base: before.index, Changes: changes})); err != nil {
			w.t.Fatal(err)
		}
	}
	w.checkSafety()
	return len(changes) > 0
}

// replicate lets each chosen group that can make one change of its members.
func (w *world) replicate(chosen func() bool) (changed bool) {
	w.each(func(name string, _ int32, p Partition) {
		g := w.group(p)
		if g.completedEpoch == p.TargetAssignment.Epoch || g.leaderless || !majority(g.voters, w.alive) || !chosen() {
			return
		}
		switch missing, extra := without(p.TargetAssignment.Voters, g.voters), without(g.voters, p.TargetAssignment.Voters); {
		case len(missing) > 0 && w.down[missing[0]]:
			return
		case len(missing) > 0:
			g.voters = append(slices.Clip(g.voters), missing[0])
			if _, staging := delaymsg.Target(name); name != "" && !staging {
				w.copies++
			}
		case len(extra) > 0:
			g.voters = without(g.voters, extra[:1])
		default:
			g.completedEpoch = p.TargetAssignment.Epoch
		}
		changed = true
	})
	return changed
}

// rest runs until nothing more happens.
func (w *world) rest() {
	for round := 0; ; round++ {
		planned, replicated := w.plan(), false
		for w.replicate(func() bool { return true }) {
			replicated = true
		}
		if !planned && !replicated {
			return
		}
		if round > 500 {
			w.t.Fatalf("the balancer does not come to rest: %s", w.log[len(w.log)-1].Data)
		}
	}
}

func (w *world) checkSafety() {
	img := w.image()
	w.each(func(name string, index int32, p Partition) {
		voters := w.group(p).voters
		if gone := without(voters, p.holders()); len(gone) > 0 {
			w.t.Fatalf("brokers %v may delete %s-%d, and are voters: %+v", gone, name, index, p)
		}
		goal := p.TargetReplicas()
		if len(slices.Compact(slices.Sorted(slices.Values(goal)))) != len(goal) || len(without(p.Assigned(), slices.Collect(maps.Keys(img.brokers)))) > 0 {
			w.t.Fatalf("%s-%d has a broker twice, or one that is not a member: %+v", name, index, p)
		}
		staged, ok := img.staged(name, index)
		if !ok {
			return
		}
		if !slices.Equal(staged.Replicas, p.Replicas) || !slices.Equal(staged.Target, p.Target) || !slices.Equal(staged.AddingReplicas, p.AddingReplicas) {
			w.t.Fatalf("%+v feeds %+v", staged, p)
		}
		if staged.TargetAssignment.Epoch > 0 && len(without(voters, slices.Concat(staged.TargetAssignment.Voters, staged.TargetAssignment.Learners))) > 0 {
			w.t.Fatalf("one of %v may lead %s-%d, and is told nothing of its staged records: %+v", voters, name, index, staged)
		}
	})
}

// loads counts the replicas by topic and in all, staging topics apart.
func (w *world) loads() (byTopic map[string]roleCounts, all roleCounts) {
	byTopic, all = map[string]roleCounts{}, newRoleCounts()
	for _, t := range w.image().Topics() {
		if _, staging := delaymsg.Target(t.Name); !staging {
			byTopic[t.Name] = newRoleCounts()
			byTopic[t.Name].countAll(t.Partitions, 1)
			all.countAll(t.Partitions, 1)
		}
	}
	return byTopic, all
}

func (w *world) gap(count func(id int32) int) int {
	var counts []int
	for id := range w.image().brokers {
		counts = append(counts, count(id))
	}
	return slices.Max(counts) - slices.Min(counts)
}

func (w *world) checkRest() {
	img := w.image()
	if img.Balancing() || len(img.Staying()) != len(img.brokers) {
		w.t.Fatalf("at rest, balancing is %v and the brokers are %+v", img.Balancing(), img.Brokers())
	}
	if q := img.Quorum(); len(q.Replicas) != votersAmong(len(img.brokers)) || len(q.Replicas)+len(q.TargetAssignment.Learners) != len(img.brokers) {
		w.t.Fatalf("the controller of %d brokers is %+v", len(img.brokers), q)
	}
	racks := img.racks()
	w.each(func(name string, index int32, p Partition) {
		if p.Moving() {
			w.t.Fatalf("%s-%d never arrives: %+v", name, index, p)
		}
		if t, ok := img.Topic(name); ok && t.Internal && !p.Pinned && len(p.Replicas) != min(3, len(img.brokers)) {
			w.t.Fatalf("%s-%d has replicas %v among %d brokers", name, index, p.Replicas, len(img.brokers))
		}
		if _, staging := delaymsg.Target(name); staging || p.Pinned {
			return
		}
		for _, from := range p.Replicas {
			for to := range img.brokers {
				if !p.Holds(to) && racks.gain(p.Replicas, from, to) > 0 {
					w.t.Fatalf("%s-%d is on %v, and could be in more of the racks %v", name, index, p.Replicas, racks)
				}
			}
		}
	})
}

func (w *world) createTopics(t *rapid.T) {
	largest := rapid.SampledFrom([]int{1, 4, 30}).Draw(t, "largest")
	for i, n := range rapid.SliceOfN(rapid.IntRange(1, largest), 0, 8).Draw(t, "topics") {
		w.must(t, create(fmt.Sprint("t", i), n, -1))
	}
}

func decommission(id int32) Operation { return Operation{Decommission: &Decommission{Broker: id}} }

func reassign(topic string, index int, replicas ...int32) Operation {
	return Operation{Reassign: &Reassign{Topic: topic, Partition: int32(index), Replicas: replicas}}
}

func TestJoinsAreAnsweredEvenlyAndFrugally(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		founders := rapid.IntRange(1, 6).Draw(t, "founders")
		w := newWorld(t, make([]string, founders)...)
		w.createTopics(t)
		w.rest()
		if w.copies > 0 {
			t.Fatalf("%d replicas moved in a cluster that had not changed", w.copies)
		}
		var joiners []int32
		for range rapid.IntRange(1, 4).Draw(t, "joiners") {
			joiners = append(joiners, w.join(""))
		}
		w.rest()
		w.checkRest()

		byTopic, all := w.loads()
		for name, own := range byTopic {
			share := len(w.image().topics[name].Partitions) * len(w.image().partition(name, 0).Replicas) / len(w.image().brokers)
			if own.replicas(joiners[0]) < share || w.gap(func(id int32) int { return own.leads[id] }) > 1 {
				t.Fatalf("%s has leaders %v and followers %v", name, own.leads, own.follows)
			}
		}
		if w.gap(all.replicas) > 1 || w.gap(func(id int32) int { return all.leads[id] }) > 2 {
			t.Fatalf("the cluster has leaders %v and followers %v", all.leads, all.follows)
		}
		needed := 0
		for _, id := range joiners {
			needed += all.replicas(id)
		}
		if w.copies > needed+founders {
			t.Fatalf("it took %d copies to give the new brokers %d replicas", w.copies, needed)
		}
	})
}

func TestMovesAreBounded(t *testing.T) {
	for joiners, want := range map[int]int{1: MaxMovesPerBroker, 6: MaxMoves} {
		w := newWorld(t, "", "", "")
		w.must(t, create("a", 200, 3), create("manual", 100, 1))
		for range joiners {
			w.join("")
		}
		for i := range 100 {
			w.must(t, reassign("manual", i, 4))
		}
		for w.plan() {
		}
		copying := 0
		w.each(func(name string, _ int32, p Partition) {
			if name != "" && len(p.AddingReplicas) > 0 {
				copying++
			}
		})
		if copying > want || copying < MaxMovesPerBroker {
			t.Errorf("%d partitions are being copied to %d brokers", copying, joiners)
		}
		w.rest()
		w.checkRest()
	}
}

func TestABrokerThatIsDownKeepsItsReplicas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, rapid.SliceOfN(rackNames, 3, 6).Draw(t, "racks")...)
		w.createTopics(t)
		w.join(rackNames.Draw(t, "rack"))
		w.rest()
		down := rapid.SampledFrom(w.image().Brokers()).Draw(t, "down").ID
		w.down[down], w.noneLost = true, false
		if w.plan() {
			t.Fatalf("broker %d went down, and the balancer did %s", down, w.log[len(w.log)-1].Data)
		}
		_, before := w.loads()
		w.join(rackNames.Draw(t, "rack"))
		w.rest()
		if _, after := w.loads(); after.replicas(down) != before.replicas(down) {
			t.Fatalf("broker %d had %d replicas, and has %d", down, before.replicas(down), after.replicas(down))
		}
	})
}

var rackNames = rapid.SampledFrom([]string{"", "a", "a", "b", "b", "c"})

// Whatever operators and failures do, nothing unsafe happens on the way, a new
// leader can take over at any step, and a healed cluster comes to rest as asked.
func TestAnyHistoryComesToRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, rapid.SliceOfN(rackNames, 1, 5).Draw(t, "racks")...)
		w.must(t, create("a", 4, -1), create("b", 3, 1))
		chosen := map[int][]int32{} // for the partitions of a
		for range rapid.IntRange(1, 40).Draw(t, "steps") {
			ids := slices.Sorted(maps.Keys(w.image().brokers))
			id, index := rapid.SampledFrom(ids).Draw(t, "broker"), rapid.IntRange(0, 3).Draw(t, "partition")
			switch rapid.IntRange(0, 11).Draw(t, "kind") {
			case 0:
				w.join(rackNames.Draw(t, "rack"))
			case 1:
				if w.do(decommission(id)) == nil {
					maps.DeleteFunc(chosen, func(_ int, replicas []int32) bool { return slices.Contains(replicas, id) })
				}
			case 2:
				_ = w.do(Operation{Decommission: &Decommission{Broker: id, Cancel: true}})
			case 3:
				replicas := rapid.Permutation(ids).Draw(t, "order")[:rapid.IntRange(1, min(4, len(ids))).Draw(t, "replicas")]
				if w.do(reassign("a", index, replicas...)) == nil {
					chosen[index] = replicas
				}
			case 4:
				if w.do(reassign("a", index)) == nil {
					chosen[index] = w.image().partition("a", int32(index)).Replicas
				}
			case 5:
				w.down[id], w.noneLost = !w.down[id], rapid.Bool().Draw(t, "none lost")
			case 6:
				_ = w.do(create("__delay.a", -1, -1), grow("b", 3+index))
			case 7:
				state := w.Freeze()()
				w.machine = newMachine(w.founding)
				if err := w.Restore(state); err != nil || !bytes.Equal(w.Freeze()(), state) {
					t.Fatalf("the snapshot does not restore: %v", err)
				}
			default:
				w.plan()
				turn := index
				w.replicate(func() bool { turn++; return turn%3 > 0 })
			}
		}
		clear(w.down)
		w.rest()
		w.checkRest()
		for index, want := range chosen {
			if got := w.image().partition("a", int32(index)).Replicas; !slices.Equal(got, want) {
				t.Fatalf("a-%d was sent to %v, and is on %v", index, want, got)
			}
		}
	})
}

func TestOnlyAddedTopicsAreBalancedAlone(t *testing.T) {
	w := newWorld(t, "", "", "")
	create := func(name string) Operation {
		return Operation{Create: &Create{Topic: name, ID: uuid.New(), Partitions: 2, Replicas: 2}}
	}
	w.must(t, create("old"), create("doomed"))
	for step, test := range []struct {
		change func()
		alone  bool
	}{
		{func() {}, true},
		{func() { w.must(t, Operation{Grow: &Grow{Topic: "old", Total: 3}}) }, false},
		{func() { w.must(t, Operation{Delete: &Delete{Topic: "doomed"}}) }, false},
		{func() { w.join("") }, false},
		{func() {}, false}, // the newcomer awaits its share
	} {
		before, topic := w.image(), fmt.Sprint("new-", step)
		w.must(t, create(topic))
		test.change()
		added, alone := w.image().addedTo(before)
		if alone != test.alone || alone && (len(added.topics) != 1 || added.topics[topic] == nil) {
			t.Errorf("step %d: alone is %v, with %v", step, alone, added)
		}
	}
}
