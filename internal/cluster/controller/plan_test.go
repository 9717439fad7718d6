package controller

import (
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
)

func assigned(name string, assignment ...[]int32) Operation {
	op := create(name, -1, -1)
	op.Create.Assignment = assignment
	return op
}

func TestRefusals(t *testing.T) {
	s := newSim(3)
	s.must(t, create("a", 2, 2))
	a, _ := s.image().Topic("a")
	groups, _ := s.image().Topic(GroupsTopic)
	both := assigned("b", []int32{1})
	both.Create.Partitions = 1

	for what, test := range map[string]struct {
		op   Operation
		want error
	}{
		"an existing name":      {create("a", 1, 1), kerr.TopicAlreadyExists},
		"an existing id":        {Operation{Create: &Create{Topic: "b", ID: a.ID, Partitions: 1, Replicas: 1}}, kerr.InvalidRequest},
		"a path":                {create("../x", 1, 1), kerr.InvalidTopicException},
		"a reserved name":       {create("__raftwood_b", 1, 1), kerr.InvalidTopicException},
		"no partitions":         {create("b", 0, 1), kerr.InvalidPartitions},
		"negative partitions":   {create("b", -2, 1), kerr.InvalidPartitions},
		"too many partitions":   {create("b", math.MaxInt32, 1), kerr.InvalidPartitions},
		"no replicas":           {create("b", 1, 0), kerr.InvalidReplicationFactor},
		"too many replicas":     {create("b", 1, 4), kerr.InvalidReplicationFactor},
		"counts and assignment": {both, kerr.InvalidRequest},
		"an empty assignment":   {assigned("b", nil), kerr.InvalidReplicaAssignment},
		"an uneven assignment":  {assigned("b", []int32{1}, []int32{1, 2}), kerr.InvalidReplicaAssignment},
		"an unknown broker":     {assigned("b", []int32{4}), kerr.InvalidReplicaAssignment},
		"a repeated broker":     {assigned("b", []int32{1, 1}), kerr.InvalidReplicaAssignment},
		"growing by nothing":    {grow("a", 2), kerr.InvalidPartitions},
		"growing too far":       {grow("a", MaxPartitionsPerTopic+1), kerr.InvalidPartitions},
		"too few assigned":      {grow("a", 4, []int32{1, 2}), kerr.InvalidReplicaAssignment},
		"another factor":        {grow("a", 3, []int32{1}), kerr.InvalidReplicaAssignment},
		"growing nothing":       {grow("b", 3), kerr.UnknownTopicOrPartition},
		"a bad setting":         {set("a", "segment.ms", "0"), kerr.InvalidConfig},
		"deleting nothing":      {remove("b"), kerr.UnknownTopicOrPartition},
		"an unknown id":         {Operation{Delete: &Delete{ID: uuid.New()}}, kerr.UnknownTopicID},
		"growing an internal":   {grow(GroupsTopic, 20), kerr.InvalidTopicException},
		"altering an internal":  {set(GroupsTopic, "segment.ms", "1"), kerr.InvalidTopicException},
		"deleting an internal":  {Operation{Delete: &Delete{ID: groups.ID}}, kerr.InvalidTopicException},
		"no operation":          {Operation{}, kerr.InvalidRequest},
	} {
		if err := s.do(test.op); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", what, err, test.want)
		}
	}
	if len(s.log) != 1 {
		t.Errorf("refused operations wrote %d commands", len(s.log)-1)
	}
}

func TestDefaultsFitTheCluster(t *testing.T) {
	for brokers, replicas := range map[int]int{1: 1, 2: 2, 5: 3} {
		s := newSim(brokers)
		s.must(t, create("a", -1, -1))
		a, _ := s.image().Topic("a")
		if len(a.Partitions) != 3 || len(a.Partitions[0].Replicas) != replicas {
			t.Errorf("with %d brokers: %v", brokers, a.Partitions)
		}
	}
}

func TestARequestOverTheLimitCreatesNothing(t *testing.T) {
	s := newSim(9)
	var ops []Operation
	for i := range MaxPartitionsPerRequest/MaxPartitionsPerTopic + 1 {
		ops = append(ops, create(fmt.Sprint("t", i), MaxPartitionsPerTopic, 1))
	}
	if err := s.do(ops...); !errors.Is(err, kerr.PolicyViolation) || len(s.log) != 0 {
		t.Errorf("got %v and %d commands", err, len(s.log))
	}
	s.must(t, ops[1:]...)
}

func TestBrokersFillToTheirLimit(t *testing.T) {
	s := newSim(2)
	s.must(t, create("a", MaxPartitionsPerTopic, 2), create("b", MaxReplicasPerBroker-MaxPartitionsPerTopic-GroupsPartitions-TransactionsPartitions-QueuesPartitions-1, 2))
	s.must(t, assigned("last", []int32{1}))
	for _, op := range []Operation{create("c", 2, 1), create("c", 1, 2), assigned("c", []int32{1})} {
		if err := s.do(op); !errors.Is(err, kerr.PolicyViolation) {
			t.Errorf("%s: got %v", encode(op), err)
		}
	}
	s.must(t, remove("last"))
	s.must(t, create("c", 1, 2))
}
