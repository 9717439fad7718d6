package adminapi_test

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/wait"
)

func reassignRequest(name string, replicas ...[]int32) *kmsg.AlterPartitionAssignmentsRequest {
	topic := kmsg.AlterPartitionAssignmentsRequestTopic{Topic: name}
	for i, r := range replicas {
		topic.Partitions = append(topic.Partitions, kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: int32(i), Replicas: r})
	}
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = append(req.Topics, topic)
	return req
}

func TestReassignments(t *testing.T) {
	eachVersion(t, kmsg.AlterPartitionAssignments, func(t *testing.T, v int16, name string) {
		expect(t, "creating", ask[*kmsg.CreateTopicsResponse](t, 0, 7, createRequest(newTopic(name, 4, 1))).Topics[0].ErrorCode, nil)
		req := reassignRequest(name, []int32{3, 1}, []int32{}, nil, []int32{9}, []int32{1})
		got := ask[*kmsg.AlterPartitionAssignmentsResponse](t, v, v, req).Topics[0].Partitions
		for i, want := range []*kerr.Error{nil, kerr.InvalidReplicaAssignment, kerr.NoReassignmentInProgress, kerr.InvalidReplicaAssignment, kerr.UnknownTopicOrPartition} {
			expect(t, "reassigning", got[i].ErrorCode, want)
		}
		list := kmsg.NewPtrListPartitionReassignmentsRequest()
		list.Topics = []kmsg.ListPartitionReassignmentsRequestTopic{{Topic: name, Partitions: []int32{0, 1, 99}}, {Topic: fresh(), Partitions: []int32{0}}}
		wait.For(t, "the move", func() bool { return len(ask[*kmsg.ListPartitionReassignmentsResponse](t, 2, 0, list).Topics) == 0 })
		if p := describe(t, 2, name).Partitions[0]; !slices.Equal(p.Replicas, []int32{3, 1}) {
			t.Errorf("the partition is %+v", p)
		}
		if v >= 1 {
			req = reassignRequest(name, []int32{1})
			req.AllowReplicationFactorChange = false
			expect(t, "shrinking", ask[*kmsg.AlterPartitionAssignmentsResponse](t, v, v, req).Topics[0].Partitions[0].ErrorCode, kerr.InvalidReplicationFactor)
		}
		huge := reassignRequest(name, make([][]int32, 10_001)...)
		expect(t, "too many", ask[*kmsg.AlterPartitionAssignmentsResponse](t, v, v, huge).ErrorCode, kerr.PolicyViolation)
	})
}

func TestThrottlesCanBeDeletedButNotSet(t *testing.T) {
	t.Parallel()
	for op, want := range map[kmsg.IncrementalAlterConfigOp]*kerr.Error{kmsg.IncrementalAlterConfigOpDelete: nil, kmsg.IncrementalAlterConfigOpSet: kerr.InvalidConfig} {
		req := kmsg.NewPtrIncrementalAlterConfigsRequest()
		req.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1",
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "leader.replication.throttled.rate", Op: op, Value: new("1")}},
		}}
		expect(t, op.String(), ask[*kmsg.IncrementalAlterConfigsResponse](t, 0, 1, req).Resources[0].ErrorCode, want)
	}
}
