package controller

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"weak"

	"github.com/google/uuid"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	_ "github.com/raftwood/raftwood/test/rig/seeded"
	"pgregory.net/rapid"
)

// sim is a controller without Raft: requests are decided and applied in turn.
type sim struct {
	*machine
	down map[int32]bool
	log  []log.Entry
}

func newSim(brokers int) *sim {
	founders := map[int32]string{}
	for id := range int32(brokers) {
		founders[id+1] = fmt.Sprint("folder-", id+1)
	}
	return &sim{machine: newMachine(foundingImage("cluster", founders)), down: map[int32]bool{}}
}

func (s *sim) image() *Image       { return s.published.Load().image }
func (s *sim) alive(id int32) bool { return !s.down[id] }

func (s *sim) commit(data []byte) error {
	e := log.Entry{Index: uint64(2*len(s.log) + 3), Data: data} // Raft's own entries leave gaps
	s.log = append(s.log, e)
	before := s.applied
	err, _ := s.Apply(e).(error)
	checkShortcuts(before, s.applied)
	return err
}

// checkShortcuts holds what an image derives from its parent to a look at all topics.
func checkShortcuts(parent, img *Image) {
	scanned := *img
	scanned.parent, scanned.load = weak.Pointer[Image]{}, nil
	summarize := func(img *Image) string {
		var changed []string
		for was, is := range img.Changed(parent) {
			changed = append(changed, fmt.Sprintf("%p to %p", was, is))
		}
		slices.Sort(changed)
		load := img.roleCounts()
		maps.DeleteFunc(load.leads, func(_ int32, n int) bool { return n == 0 })
		maps.DeleteFunc(load.follows, func(_ int32, n int) bool { return n == 0 })
		maps.DeleteFunc(load.successors, func(_ [2]int32, n int) bool { return n == 0 })
		return fmt.Sprint(changed, load)
	}
	if got, want := summarize(img), summarize(&scanned); got != want {
		panic(fmt.Sprintf("the image derives %s, want %s", got, want))
	}
}

func (s *sim) send(req request) reply {
	cmd, rep := req.answer(s.image(), s.alive)
	if len(cmd.Changes) > 0 {
		if err := s.commit(encode(cmd)); err != nil {
			panic(err)
		}
	}
	return rep
}

// do sends ops as one new request, and returns the first refusal.
func (s *sim) do(ops ...Operation) error {
	for _, r := range s.send(request{ID: uuid.NewString(), Operations: ops}).Refusals {
		return r.err()
	}
	return nil
}

func (s *sim) must(t rapid.TB, ops ...Operation) {
	t.Helper()
	if err := s.do(ops...); err != nil {
		t.Fatal(err)
	}
}

func create(name string, partitions, replicas int) Operation {
	return Operation{Create: &Create{Topic: name, ID: uuid.New(), Partitions: int32(partitions), Replicas: int16(replicas)}}
}

func grow(name string, total int, assignment ...[]int32) Operation {
	return Operation{Grow: &Grow{Topic: name, Total: int32(total), Assignment: assignment}}
}

func set(name, setting, value string) Operation {
	return Operation{Configure: &Configure{Topic: name, Edits: []topic.Edit{{Name: setting, Value: value}}}}
}

func remove(name string) Operation { return Operation{Delete: &Delete{Topic: name}} }

func TestReplicasAgreeFromAnySnapshot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(3)
		snapshots := [][]byte{nil}
		owners := map[replication.GroupID]string{}
		for range rapid.IntRange(1, 20).Draw(t, "steps") {
			name := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "topic")
			n := rapid.IntRange(1, 3).Draw(t, "n")
			before := s.image()
			frozen := encode(before.Topics())
			switch rapid.IntRange(0, 5).Draw(t, "kind") {
			case 0:
				_ = s.do(create(name, n, -1))
			case 1:
				_ = s.do(grow(name, 2*n))
			case 2:
				_ = s.do(set(name, "retention.ms", fmt.Sprint(n)))
			case 3:
				_ = s.do(remove(name))
			case 4:
				s.send(request{Register: &Broker{ID: int32(n), Host: "h", Port: 1, Folder: name}})
			case 5:
				s.send(request{ProducerIDs: true})
			}
			if !bytes.Equal(frozen, encode(before.Topics())) {
				t.Fatal("a published image changed")
			}
			if len(s.log) == len(snapshots) {
				snapshots = append(snapshots, s.Freeze()())
			}
			for _, topic := range s.image().Topics() {
				for i, p := range topic.Partitions {
					owner := fmt.Sprint(topic.ID, i)
					if old, used := owners[p.Group]; used && old != owner || !s.image().Issued(p.Group) {
						t.Fatalf("group %d is reused or not issued", p.Group)
					}
					owners[p.Group] = owner
				}
			}
		}

		from := rapid.IntRange(0, len(s.log)).Draw(t, "snapshot")
		replica := newSim(3)
		if err := replica.Restore(snapshots[from]); err != nil {
			t.Fatal(err)
		}
		for _, e := range s.log[from:] {
			replica.Apply(e)
		}
		if got, want := replica.Freeze()(), s.Freeze()(); !bytes.Equal(got, want) {
			t.Fatalf("got  %s\nwant %s", got, want)
		}
	})
}

func TestRetriesAreCarriedOutOnce(t *testing.T) {
	s := newSim(3)
	s.must(t, create("old", 1, 1), create("grown", 1, 1))
	req := request{ID: "r", Operations: []Operation{create("new", 1, 1), remove("old"), remove("absent"), grow("grown", 2), set("grown", "segment.ms", "1")}}
	s.send(req)
	s.must(t, create("old", 1, 1), set("grown", "segment.ms", "2"))
	if err := s.Restore(s.Freeze()()); err != nil {
		t.Fatal(err)
	}

	before := s.Freeze()()
	if refusals := s.send(req).Refusals; len(refusals) != 1 || refusals[0].Operation != 2 {
		t.Errorf("the retry's refusals are %v, want only that of the absent topic", refusals)
	}
	if !bytes.Equal(s.Freeze()(), before) {
		t.Error("the retry changed the state")
	}
}

func TestReceiptsAreBounded(t *testing.T) {
	s := newSim(1)
	s.must(t, create("a", 1, 1))
	for range maxReceipts + 5 {
		s.must(t, set("a", "segment.ms", "1"))
	}
	if got := len(s.image().receipts); got != maxReceipts {
		t.Errorf("%d receipts are kept", got)
	}
}

func TestCommandsDecidedOnAnOldImageDoNothing(t *testing.T) {
	s := newSim(3)
	first, firstReply := request{ProducerIDs: true}.answer(s.image(), s.alive)
	second, _ := request{ProducerIDs: true}.answer(s.image(), s.alive)
	if err := s.commit(encode(first)); err != nil {
		t.Fatal(err)
	}
	if err := s.commit(encode(second)); !errors.Is(err, errStaleBase) {
		t.Fatalf("the same block was given out twice: %v", err)
	}
	if got := s.send(request{ProducerIDs: true}).FirstProducerID; got != firstReply.FirstProducerID+firstReply.ProducerIDs {
		t.Errorf("the next block starts at %d", got)
	}
}

func TestOnlyAFolderThatWasThereMayFoundAPartition(t *testing.T) {
	s := newSim(3)
	s.must(t, create("before", 1, 3))
	s.send(request{Register: &Broker{ID: 1, Host: "h", Port: 1, Folder: "folder-1"}})
	s.send(request{Register: &Broker{ID: 2, Host: "h", Port: 2, Folder: "replacement"}})
	s.must(t, create("after", 1, 3))
	s.send(request{Register: &Broker{ID: 2, Host: "moved", Port: 2, Folder: "replacement"}})

	for _, test := range []struct {
		broker        int32
		folder, topic string
		want          bool
	}{
		{1, "folder-1", GroupsTopic, true},
		{1, "folder-1", "before", true},
		{2, "replacement", GroupsTopic, false},
		{2, "replacement", "before", false},
		{2, "replacement", "after", true},
		{2, "folder-2", "after", false},
		{3, "unregistered", "after", false},
	} {
		topic, _ := s.image().Topic(test.topic)
		if got := s.image().BootstrapVoters(test.broker, test.folder, topic.Partitions[0]) != nil; got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestARestoredReplicaKeepsItsImageWhileItReplays(t *testing.T) {
	s := newSim(3)
	s.must(t, create("a", 1, 3))
	s.must(t, create("b", 1, 3))
	newest := s.image()
	if err := s.Restore(nil); err != nil {
		t.Fatal(err)
	}
	for _, e := range s.log {
		if s.image() != newest {
			t.Fatal("the image went back")
		}
		s.Apply(e)
	}
	s.must(t, remove("a"))
	if _, ok := s.image().Topic("a"); ok {
		t.Error("the image no longer advances")
	}
}

func TestUnknownCommandsStopTheBroker(t *testing.T) {
	for data, mention := range map[string]string{
		`{"version":3,"changes":7}`:                                      "version 3",
		`{"version":1,"changes":[{"kind":"merge"}]}`:                     `"merge"`,
		`{"version":1,"changes":[{"kind":"note-even","quota":5}]}`:       `"quota"`,
		`{"version":1,"changes":[{"kind":"raise-level","level":32767}]}`: "level 32767",
		`{"version":1`: "unreadable",
	} {
		s := newSim(1)
		if err := s.commit([]byte(data)); !errors.Is(err, replication.ErrUnknownEntry) || s.image().index != 0 {
			t.Errorf("%s: the image is at %d, after %v", data, s.image().index, err)
		}
		if len(s.failed) == 0 || !strings.Contains((<-s.failed).Error(), mention) {
			t.Errorf("%s: no failure that mentions %s", data, mention)
		}
	}
}

func TestUnknownSnapshotsStopTheBroker(t *testing.T) {
	for data, mention := range map[string]string{
		`{"version":3}`:               "version 3",
		`{"version":2,"quotas":[]}`:   `"quotas"`,
		`{"version":2,"level":32767}`: "level 32767",
	} {
		s := newSim(1)
		if err := s.Restore([]byte(data)); err == nil || !strings.Contains(err.Error(), mention) || len(s.failed) == 0 {
			t.Errorf("%s: %v", data, err)
		}
	}
}

// A release of level 1 stops at the command that raises the level, and keeps it and
// all after it in its snapshot.
func TestCommandsThatAnOlderReleaseKeptAreApplied(t *testing.T) {
	s := newSim(1)
	var older snapshot
	if err := decode("snapshot", s.Freeze()(), &older); err != nil || older.Version != 1 {
		t.Fatalf("a snapshot at level 1 has version %d: %v", older.Version, err)
	}
	if err := s.commit(encode(command{Version: formatVersion, Changes: []change{{Kind: raiseLevel, Level: formats.Level2}}})); err != nil {
		t.Fatal(err)
	}
	s.must(t, create("a", 1, 1))
	for _, e := range s.log {
		older.Unread = append(older.Unread, unreadCommand{e.Index, e.Data})
	}

	upgraded := newSim(1)
	if err := upgraded.Restore(encode(older)); err != nil {
		t.Fatal(err)
	}
	if got := upgraded.Freeze()(); !bytes.Equal(got, s.Freeze()()) || !bytes.HasPrefix(got, []byte(`{"version":2,`)) {
		t.Errorf("got %s\nwant %s", got, s.Freeze()())
	}
}

// Clusters that have no snapshot yet derive this state at every start.
func TestFoundingStateIsFixed(t *testing.T) {
	groups, _ := newSim(3).image().Topic(GroupsTopic)
	const want = "[{1 [1 2 3] 0} {2 [2 3 1] 0} {3 [3 1 2] 0} {4 [1 3 2] 0} {5 [2 1 3] 0} {6 [3 2 1] 0} " +
		"{7 [1 2 3] 0} {8 [2 3 1] 0} {9 [3 1 2] 0} {10 [1 3 2] 0} {11 [2 1 3] 0} {12 [3 2 1] 0}]"
	if got := strings.ReplaceAll(fmt.Sprint(groups.Partitions), fmt.Sprint(" ", Placement{}), ""); got != want {
		t.Errorf("got %s", got)
	}
}

func TestInternalTopicsHaveReservedNames(t *testing.T) {
	for name := range foundingImage("cluster", map[int32]string{1: "folder"}).topics {
		if topic.CheckNewName(name) == nil {
			t.Errorf("clients may ask for %s", name)
		}
	}
}

func TestMinInSyncFollowsTheReplicationFactor(t *testing.T) {
	one, three := []int32{1}, []int32{1, 2, 3}
	for name, test := range map[string]struct {
		Partition
		want int
	}{
		"one replica":      {Partition{Replicas: one}, 1},
		"three replicas":   {Partition{Replicas: three}, 2},
		"growing":          {Partition{Replicas: one, Placement: Placement{Target: three}}, 1},
		"shrinking":        {Partition{Replicas: three, Placement: Placement{Target: one}}, 1},
		"after a recovery": {Partition{Replicas: one, Placement: Placement{RestoreCount: 3}}, 2},
	} {
		if got := test.MinInSync(topic.Settings{MinInSync: 2}); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}
