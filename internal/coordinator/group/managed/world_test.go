package managed_test

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
)

type failer interface{ Fatalf(string, ...any) }

// world is a group with a clock, topics, and a real store to fail over through.
type world struct {
	t       failer
	now     time.Time
	group   *managed.Group
	store   store.Store
	version uint64
	topics  map[string]assign.Topic
	names   map[[16]byte]string // of deleted topics too
}

func newWorld(t failer, kind managed.Kind) *world {
	w := &world{t: t, now: time.Unix(1e9, 0), topics: map[string]assign.Topic{}, names: map[[16]byte]string{}}
	w.group = managed.Restore(w.now, managed.Change{Kind: kind})
	return w
}

func (w *world) Version() uint64 { return w.version }
func (w *world) Names() []string { return slices.Collect(maps.Keys(w.topics)) }

func (w *world) Topic(name string) (assign.Topic, bool) {
	topic, exists := w.topics[name]
	return topic, exists
}

func (w *world) TopicName(id [16]byte) (string, bool) {
	return w.names[id], w.topics[w.names[id]].ID == id
}

// setTopic makes or grows a topic, or with no partitions deletes it.
func (w *world) setTopic(name string, partitions int32) {
	w.version++
	topic, exists := w.topics[name]
	if !exists {
		topic = assign.Topic{Name: name, ID: [16]byte{byte(w.version >> 8), byte(w.version)}}
		w.names[topic.ID] = name
	}
	topic.Partitions = max(topic.Partitions, partitions)
	if w.topics[name] = topic; partitions == 0 {
		delete(w.topics, name)
	}
}

func (w *world) heartbeat(r managed.Request) (managed.Reply, error) {
	if err := r.Check(w.group.Kind()); err != nil {
		return managed.Reply{}, err
	}
	defer w.save()
	return w.group.Heartbeat(w.now, r, w, managed.MaxGroupBytes)
}

func (w *world) save() {
	if change, changed := w.group.Drain(); changed {
		if err := w.store.Apply(store.Encode(&store.SaveChange{Group: "g", Change: change})); err != nil {
			w.t.Fatalf("saving: %v", err)
		}
	}
}

// wait calls Tick only when Wake asks for it.
func (w *world) wait(d time.Duration) (expelled []string) {
	end := w.now.Add(d)
	for wake := w.group.Wake(); !wake.IsZero() && !wake.After(end); wake = w.group.Wake() {
		w.now = wake
		expelled = append(expelled, w.group.Tick(wake)...)
		w.save()
	}
	w.now = end
	return expelled
}

func (w *world) failOver() {
	if err := w.store.Restore(w.store.Freeze()()); err != nil {
		w.t.Fatalf("restoring: %v", err)
	}
	stored := w.store.Membership("g")
	stored.Kind = w.group.Kind()
	next := managed.Restore(w.now, stored)
	if got, want := tidy(next.Members()), tidy(w.group.Members()); !reflect.DeepEqual(got, want) || next.Epoch() != w.group.Epoch() {
		w.t.Fatalf("the store has\n%+v\nand the group\n%+v", got, want)
	}
	w.group = next
}

// tidy makes empty slices nil.
func tidy(members []managed.Member) []managed.Member {
	for i := range members {
		m := &members[i]
		m.Topics, m.Target, m.Grants = append([]string(nil), m.Topics...), append(assign.Set(nil), m.Target...), append([]managed.Grant(nil), m.Grants...)
	}
	return members
}
