package controller

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestRefusedMovesAndDrains(t *testing.T) {
	w := newWorld(t, "", "", "", "", "", "")
	w.must(t, decommission(6))
	w.rest()
	w.must(t, create("a", 1, 3), create("__delay.a", -1, -1), assigned("lone", []int32{4}), decommission(5))
	w.down[4] = true
	keep := reassign("a", 0, 1)
	keep.Reassign.KeepCount = true
	for mention, c := range map[string]struct {
		op   Operation
		want error
	}{
		`"b" does not exist`:           {reassign("b", 0, 1), kerr.UnknownTopicOrPartition},
		"no partition 1":               {reassign("a", 1, 1), kerr.UnknownTopicOrPartition},
		"no partition -1":              {reassign("a", -1, 1), kerr.UnknownTopicOrPartition},
		"no replica":                   {reassign("a", 0, []int32{}...), kerr.InvalidReplicaAssignment},
		"twice":                        {reassign("a", 0, 1, 1), kerr.InvalidReplicaAssignment},
		"6 is not in the cluster":      {reassign("a", 0, 6), kerr.InvalidReplicaAssignment},
		"5 is being decommissioned":    {reassign("a", 0, 5), kerr.InvalidReplicaAssignment},
		"reassign that instead":        {reassign("__delay.a", 0, 1), kerr.InvalidReplicaAssignment},
		"is not moving":                {reassign("a", 0), kerr.NoReassignmentInProgress},
		"forbids":                      {keep, kerr.InvalidReplicationFactor},
		"number of brokers, 4":         {create("b", 1, 5), kerr.InvalidReplicationFactor},
		"9 is not in the cluster":      {decommission(9), kerr.BrokerIDNotRegistered},
		"lone-0 cannot be copied":      {decommission(4), kerr.NotEnoughReplicas},
		"6 has already left":           {Operation{Decommission: &Decommission{Broker: 6, Cancel: true}}, kerr.InvalidRequest},
		"1 is not being decommissione": {Operation{Decommission: &Decommission{Broker: 1, Cancel: true}}, kerr.InvalidRequest},
	} {
		if err := w.do(c.op); !errors.Is(err, c.want) || !strings.Contains(err.Error(), mention) {
			t.Errorf("got %v, want %v and %q", err, c.want, mention)
		}
	}
	w.must(t, decommission(6), decommission(5), decommission(1))
	if err := w.do(decommission(2)); err == nil || !strings.Contains(err.Error(), "a-0 has 3 replicas, and only 2 brokers would stay") {
		t.Errorf("draining too many: %v", err)
	}
	pair := newWorld(t, "", "")
	pair.down[2] = true
	if err := pair.do(decommission(2)); err == nil || !strings.HasSuffix(err.Error(), "are down: start them; if they are lost, recover the cluster") {
		t.Errorf("an internal topic cannot be deleted: %v", err)
	}
	if err := newWorld(t, "").do(decommission(1)); err == nil || !strings.Contains(err.Error(), "last one") {
		t.Errorf("draining the last: %v", err)
	}
}

func TestADeadBrokerIsReplaced(t *testing.T) {
	w := newWorld(t, "a", "b", "c")
	w.must(t, assigned("pinned", []int32{2, 1, 3}), create("a", 6, 3))
	w.down[2], w.noneLost = true, false
	w.join("a")
	fallback := w.join("b")
	w.must(t, decommission(2))
	w.rest()
	w.checkRest()
	if got := w.image().partition("pinned", 0); !slices.Equal(got.Replicas, []int32{fallback, 1, 3}) || !got.Pinned {
		t.Errorf("the pinned partition is %+v", got)
	}
	if !slices.Equal(w.image().Removed(), []int32{2}) {
		t.Errorf("brokers %v were removed", w.image().Removed())
	}
}

func TestADrainGoesRoundAReceiverThatIsLost(t *testing.T) {
	w := newWorld(t, "", "", "")
	w.must(t, create("a", 6, 3))
	lost := w.join("")
	w.must(t, decommission(1))
	w.plan()
	w.down[lost], w.noneLost = true, false
	w.join("")
	w.rest()
	if !slices.Equal(w.image().Removed(), []int32{1}) {
		t.Errorf("the brokers are still %+v", w.image().Brokers())
	}
}

func TestNoMoveCostsAPartitionItsMajority(t *testing.T) {
	w := newWorld(t, "", "", "")
	w.must(t, assigned("a", []int32{1, 2}), reassign("a", 0, 1, 2, 3))
	w.rest()
	w.down[3] = true
	w.must(t, reassign("a", 0, 3), decommission(2))
	w.rest()
	w.each(func(name string, index int32, p Partition) {
		if !majority(w.group(p).voters, w.alive) {
			t.Errorf("%s-%d was left with voters %v", name, index, w.group(p).voters)
		}
	})
	w.down[3] = false
	w.rest()
	w.checkRest()
}

func TestAnIDBelongsToOneBroker(t *testing.T) {
	w := newWorld(t, "", "", "", "")
	w.must(t, decommission(4))
	w.rest()
	for _, c := range []struct {
		broker  Broker
		joining bool
		want    error
	}{
		{Broker{ID: 5, Folder: "new"}, true, nil},
		{Broker{ID: 5, Folder: "new"}, true, nil},
		{Broker{ID: 1, Folder: "new"}, true, kerr.DuplicateBrokerRegistration},
		{Broker{ID: 4, Folder: "new"}, true, kerr.BrokerIDNotRegistered},
		{Broker{ID: 4, Folder: "folder-4"}, false, kerr.BrokerIDNotRegistered},
	} {
		var err error
		for _, r := range w.send(request{Register: &c.broker, Joining: c.joining}).Refusals {
			err = r.err()
		}
		if !errors.Is(err, c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestNoBrokerFoundsAPartitionThatMovesToIt(t *testing.T) {
	w := newWorld(t, "", "", "")
	w.must(t, assigned("a", []int32{1, 2}), reassign("a", 0, 2, 3))
	founders := func() []int32 {
		return slices.DeleteFunc([]int32{1, 2, 3}, func(id int32) bool {
			return w.image().BootstrapVoters(id, w.image().brokers[id].Folder, w.image().partition("a", 0)) == nil
		})
	}
	if w.plan(); !slices.Equal(founders(), []int32{1, 2}) {
		t.Errorf("during the move, brokers %v may found it", founders())
	}
	w.rest()
	w.must(t, reassign("a", 0, 1, 2))
	if w.rest(); len(founders()) > 0 {
		t.Errorf("after it has moved back, brokers %v may found it", founders())
	}
}

func TestNewPartitionsSpanTheRacks(t *testing.T) {
	w := newWorld(t, "a", "a", "a", "b", "b", "c")
	w.must(t, create("t", 24, 3))
	racks := w.image().racks()
	for _, p := range w.image().topics["t"].Partitions {
		if slices.ContainsFunc(p.Replicas, func(id int32) bool { return racks.shared(id, p.Replicas, id) > 0 }) {
			t.Errorf("replicas %v share a rack", p.Replicas)
		}
	}
}

func TestALateAdmissionUndoesNoRegistration(t *testing.T) {
	s := newSim(1)
	admission := request{Register: &Broker{ID: 2, Raft: "r:1", Folder: "f"}, Joining: true}
	s.send(admission)
	s.send(request{Register: &Broker{ID: 2, Host: "h", Port: 1, Rack: "a", Raft: "r:1", Folder: "f"}})
	want, _ := s.image().Broker(2)
	refusals := s.send(admission).Refusals
	if got, _ := s.image().Broker(2); got != want || len(refusals) > 0 {
		t.Errorf("the broker is %+v, and was %+v: %v", got, want, refusals)
	}
}
