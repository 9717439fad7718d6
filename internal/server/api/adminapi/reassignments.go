package adminapi

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// registerMoves adds the requests that move replicas, and those that watch them.
func (b Backend) registerMoves(m *wire.Mux) {
	wire.Handle(m, 0, 1, b.alterPartitionAssignments)
	wire.Handle(m, 0, 0, b.listPartitionReassignments)
	wire.Handle(m, 0, 0, b.layout)
	wire.Handle(m, 0, 0, b.decommission)
	wire.Handle(m, 0, 0, b.recover)
	wire.Handle(m, 0, 0, b.reclaim)
}

// alterPartitionAssignments answers once the moves are recorded.
func (b Backend) alterPartitionAssignments(ctx context.Context, _ wire.Client, req *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	resp := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	resp.AllowReplicationFactorChange = req.Version == 0 || req.AllowReplicationFactorChange
	var ops []controller.Operation
	var answers []*kmsg.AlterPartitionAssignmentsResponseTopicPartition
	// A staging topic's assignment must match its target's new one, so it comes last.
	for _, stagingTurn := range []bool{false, true} {
		for _, t := range req.Topics {
			if _, staging := delaymsg.Target(t.Topic); staging != stagingTurn {
				continue
			}
			out := make([]kmsg.AlterPartitionAssignmentsResponseTopicPartition, len(t.Partitions))
			for i, p := range t.Partitions {
				out[i].Partition, answers = p.Partition, append(answers, &out[i])
				ops = append(ops, controller.Operation{Reassign: &controller.Reassign{
					Topic: t.Topic, Partition: p.Partition, Replicas: p.Replicas, KeepCount: !resp.AllowReplicationFactorChange,
				}})
			}
			resp.Topics = append(resp.Topics, kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic, Partitions: out})
		}
	}
	if len(ops) > controller.MaxTopicsPerRequest {
		err := kafkaerr.New(kerr.PolicyViolation, "the request names %d partitions, over the limit of %d", len(ops), controller.MaxTopicsPerRequest)
		resp.Topics, resp.ErrorCode, resp.ErrorMessage = nil, kafkaerr.Code(err), kafkaerr.Message(err)
		return resp
	}
	ctx, cancel := context.WithTimeout(ctx, timeoutOf(req.TimeoutMillis))
	defer cancel()
	for i, err := range b.Controller.Submit(ctx, ops, controller.Options{}) {
		answers[i].ErrorCode, answers[i].ErrorMessage = kafkaerr.Code(err), kafkaerr.Message(err)
	}
	return resp
}

// listPartitionReassignments lists the balancer's moves as well as operators'. As in
// Kafka, partitions that stay or do not exist are left out.
func (b Backend) listPartitionReassignments(ctx context.Context, _ wire.Client, req *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	asked := map[string][]int32{}
	for _, t := range req.Topics {
		asked[t.Topic] = append(asked[t.Topic], t.Partitions...)
	}
	resp := kmsg.NewPtrListPartitionReassignmentsResponse()
	for _, t := range b.catchUp(ctx).Topics() {
		out := kmsg.ListPartitionReassignmentsResponseTopic{Topic: t.Name}
		indexes := asked[t.Name]
		slices.Sort(indexes)
		for i, p := range t.Partitions {
			if _, named := slices.BinarySearch(indexes, int32(i)); p.Moving() && (named || req.Topics == nil) {
				out.Partitions = append(out.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
					Partition: int32(i), Replicas: p.Assigned(), AddingReplicas: p.Adding(), RemovingReplicas: p.Removing(),
				})
			}
		}
		if len(out.Partitions) > 0 {
			resp.Topics = append(resp.Topics, out)
		}
	}
	return resp
}

// throttles are the settings with which Kafka slows a reassignment down.
var throttles = []string{
	"leader.replication.throttled.rate", "follower.replication.throttled.rate", "replica.alter.log.dirs.io.max.bytes.per.second",
	"leader.replication.throttled.replicas", "follower.replication.throttled.replicas",
}

// handleThrottles takes over an item that edits nothing but throttles. Topics and single
// brokers have none to set, but kafka-reassign-partitions deletes them after every move.
func (it *item) handleThrottles(edits []kmsg.IncrementalAlterConfigsRequestResourceConfig) {
	var err error
	for _, e := range edits {
		if !slices.Contains(throttles, e.Name) {
			return
		}
		if e.Op != kmsg.IncrementalAlterConfigOpDelete {
			err = kafkaerr.New(kerr.InvalidConfig, "%s cannot be set here: the cluster setting %s, or each broker's --copy-rate, limits moves", e.Name, topic.CopyRateSetting)
		}
	}
	denied := errors.Is(it.err, kerr.ClusterAuthorizationFailed) || errors.Is(it.err, kerr.TopicAuthorizationFailed) || errors.Is(it.err, kerr.GroupAuthorizationFailed)
	if len(edits) > 0 && !denied && it.op.Configure != nil {
		it.needless, it.err = true, err
	}
}
