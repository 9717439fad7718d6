package adminapi_test

import (
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestCreateTopics(t *testing.T) {
	eachVersion(t, kmsg.CreateTopics, func(t *testing.T, v int16, name string) {
		req := createRequest(newTopic(name, 1, -1, "retention.ms", "1000"), newTopic("..", 1, 1))
		if req.ValidateOnly = true; v >= 1 {
			expect(t, "validating", ask[*kmsg.CreateTopicsResponse](t, v, v, req).Topics[0].ErrorCode, nil)
			expect(t, "a validated topic", describe(t, v, name).ErrorCode, kerr.UnknownTopicOrPartition)
		}
		req.ValidateOnly = false
		topics := ask[*kmsg.CreateTopicsResponse](t, v, v, req).Topics
		expect(t, "creating", topics[0].ErrorCode, nil)
		expect(t, "a bad name", topics[1].ErrorCode, kerr.InvalidTopicException)
		expectServing(t, name, 1, 3)

		created := topics[0]
		overridden := slices.ContainsFunc(created.Configs, func(c kmsg.CreateTopicsResponseTopicConfig) bool {
			return c.Name == "retention.ms" && *c.Value == "1000" && c.Source == int8(kmsg.ConfigSourceDynamicTopicConfig)
		})
		if v >= 5 && (created.NumPartitions != 1 || created.ReplicationFactor != 3 || !overridden) || v >= 7 && created.TopicID != describe(t, v, name).TopicID {
			t.Errorf("got %+v", created)
		}
		again := ask[*kmsg.CreateTopicsResponse](t, v+1, v, req).Topics[0]
		expect(t, "creating again", again.ErrorCode, kerr.TopicAlreadyExists)
		if v >= 1 && !strings.Contains(*again.ErrorMessage, name) {
			t.Errorf("message: %s", *again.ErrorMessage)
		}
	})
}

func assigned(name string, replicas map[int32][]int32) kmsg.CreateTopicsRequestTopic {
	topic := newTopic(name, -1, -1)
	for partition, ids := range replicas {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: partition, Replicas: ids})
	}
	return topic
}

func TestEachTopicOfARequestHasItsOwnOutcome(t *testing.T) {
	t.Parallel()
	manual, twice := fresh(), fresh()
	longest := fresh()
	longest += strings.Repeat("x", 249-len(longest))
	null := newTopic(fresh(), 1, 1, "retention.ms", "")
	null.Configs[0].Value = nil
	tests := []struct {
		topic kmsg.CreateTopicsRequestTopic
		want  *kerr.Error
	}{
		{newTopic(twice, 1, 1), kerr.InvalidRequest},
		{newTopic(fresh(), math.MaxInt32, 1), kerr.InvalidPartitions},
		{assigned(manual, map[int32][]int32{1: {3, 1}, 0: {2, 3}}), nil},
		{newTopic(fresh(), 1, 4), kerr.InvalidReplicationFactor},
		{newTopic(longest, 1, 1), nil},
		{assigned(fresh(), map[int32][]int32{1: {1}}), kerr.InvalidReplicaAssignment},
		{assigned(fresh(), map[int32][]int32{0: {9}}), kerr.InvalidReplicaAssignment},
		{newTopic(fresh(), 1, 1, "no.such.setting", "1"), kerr.InvalidConfig},
		{null, kerr.InvalidConfig},
		{newTopic(twice, 1, 1), kerr.InvalidRequest},
	}
	req := createRequest()
	for _, test := range tests {
		req.Topics = append(req.Topics, test.topic)
	}
	topics := ask[*kmsg.CreateTopicsResponse](t, 1, 7, req).Topics
	for i, test := range tests {
		expect(t, test.topic.Topic, topics[i].ErrorCode, test.want)
	}
	expectServing(t, longest, 1, 1)
	if p := describe(t, 2, manual).Partitions; !slices.Equal(p[0].Replicas, []int32{2, 3}) || !slices.Equal(p[1].Replicas, []int32{3, 1}) {
		t.Errorf("the manual assignment became %+v", p)
	}
}

func TestOneOfManyRacingCreatesWins(t *testing.T) {
	t.Parallel()
	name := fresh()
	var won, lost atomic.Int32
	var racers sync.WaitGroup
	for at := range int16(9) {
		racers.Go(func() {
			switch ask[*kmsg.CreateTopicsResponse](t, at, 7, createRequest(newTopic(name, 1, 1))).Topics[0].ErrorCode {
			case 0:
				won.Add(1)
			case kerr.TopicAlreadyExists.Code:
				lost.Add(1)
			}
		})
	}
	racers.Wait()
	if won.Load() != 1 || lost.Load() != 8 {
		t.Errorf("%d won and %d lost", won.Load(), lost.Load())
	}
}

func TestCreatePartitions(t *testing.T) {
	eachVersion(t, kmsg.CreatePartitions, func(t *testing.T, v int16, name string) {
		create(t, name)
		req := kmsg.NewPtrCreatePartitionsRequest()
		req.Topics = []kmsg.CreatePartitionsRequestTopic{
			{Topic: name, Count: 2, Assignment: []kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: []int32{2}}}},
			{Topic: "__consumer_offsets", Count: 13},
		}
		req.ValidateOnly = true
		expect(t, "validating", ask[*kmsg.CreatePartitionsResponse](t, v, v, req).Topics[0].ErrorCode, nil)
		expectServing(t, name, 1, 1)

		req.ValidateOnly = false
		topics := ask[*kmsg.CreatePartitionsResponse](t, v, v, req).Topics
		expect(t, "growing", topics[0].ErrorCode, nil)
		expect(t, "an internal topic", topics[1].ErrorCode, kerr.InvalidTopicException)
		expectServing(t, name, 2, 1)
		if leader := describe(t, v, name).Partitions[1].Leader; leader != 2 {
			t.Errorf("broker %d leads the new partition", leader)
		}
		expect(t, "growing again", ask[*kmsg.CreatePartitionsResponse](t, v, v, req).Topics[0].ErrorCode, kerr.InvalidPartitions)
	})
}

func TestDeleteTopics(t *testing.T) {
	eachVersion(t, kmsg.DeleteTopics, func(t *testing.T, v int16, name string) {
		id := create(t, name)
		req := kmsg.NewPtrDeleteTopicsRequest()
		req.TopicNames = []string{name, "__consumer_offsets"}
		req.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: &name}, {Topic: &req.TopicNames[1]}}
		topics := ask[*kmsg.DeleteTopicsResponse](t, v, v, req).Topics
		expect(t, "deleting", topics[0].ErrorCode, nil)
		expect(t, "an internal topic", topics[1].ErrorCode, kerr.InvalidTopicException)
		if *topics[0].Topic != name || v >= 6 && topics[0].TopicID != id {
			t.Errorf("got %+v", topics[0])
		}
		expect(t, "the deleted topic", describe(t, v+1, name).ErrorCode, kerr.UnknownTopicOrPartition)
		expect(t, "deleting again", ask[*kmsg.DeleteTopicsResponse](t, v, v, req).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
	})
}

func TestDeleteByIDSparesALaterTopicOfThatName(t *testing.T) {
	t.Parallel()
	name := fresh()
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.Topics = []kmsg.DeleteTopicsRequestTopic{{TopicID: create(t, name)}, {}, {Topic: &name, TopicID: [16]byte{1}}}
	topics := ask[*kmsg.DeleteTopicsResponse](t, 2, 6, req).Topics
	expect(t, "deleting", topics[0].ErrorCode, nil)
	expect(t, "neither name nor id", topics[1].ErrorCode, kerr.InvalidRequest)
	expect(t, "both name and id", topics[2].ErrorCode, kerr.InvalidRequest)

	create(t, name)
	expect(t, "the old id", ask[*kmsg.DeleteTopicsResponse](t, 2, 6, req).Topics[0].ErrorCode, kerr.UnknownTopicID)
	expectServing(t, name, 1, 1)
}

func TestRequestsOverTheLimitsCreateNothing(t *testing.T) {
	t.Parallel()
	for topics, partitions := range map[int]int32{3: controller.MaxPartitionsPerTopic, controller.MaxTopicsPerRequest + 1: 1} {
		req := createRequest()
		for range topics {
			req.Topics = append(req.Topics, newTopic(fresh(), partitions, 1))
		}
		for _, refused := range ask[*kmsg.CreateTopicsResponse](t, 2, 7, req).Topics {
			expect(t, refused.Topic, refused.ErrorCode, kerr.PolicyViolation)
		}
		expect(t, "the first topic", describe(t, 0, req.Topics[0].Topic).ErrorCode, kerr.UnknownTopicOrPartition)
	}
}
