// Package rules says what each API asks of its caller. A broker does not start
// with a handler that is missing here.
package rules

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

type table = map[int16]wire.Rule

// Table returns the rules, by API key.
func Table() map[int16]wire.Rule {
	m := table{}
	for _, key := range []kmsg.Key{
		// These tell only what a client needs in order to connect.
		kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate, kmsg.DescribeCluster,

		// These name or list many resources, and their handlers check each.
		kmsg.Produce, kmsg.Fetch, kmsg.ListOffsets, kmsg.OffsetForLeaderEpoch, kmsg.DescribeProducers, kmsg.DeleteRecords,
		kmsg.Metadata, kmsg.DescribeTopicPartitions, kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions,
		kmsg.DescribeConfigs, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs,
		kmsg.FindCoordinator, kmsg.OffsetCommit, kmsg.OffsetFetch, kmsg.TxnOffsetCommit, kmsg.ListGroups, kmsg.DeleteGroups,
		kmsg.DescribeGroups, kmsg.ConsumerGroupDescribe, kmsg.ShareGroupDescribe, kmsg.DescribeShareGroupOffsets, queuemsg.RedriveKey,
		kmsg.InitProducerID, kmsg.AddPartitionsToTxn, kmsg.WriteTxnMarkers, kmsg.DescribeTransactions, kmsg.ListTransactions,
	} {
		m[key.Int16()] = nil
	}
	clusterRules(m)
	groupRules(m)

	on(m, func(r *access.Rights, req *kmsg.EndTxnRequest) error {
		return r.Check(access.Write, access.TransactionalID, req.TransactionalID)
	})
	on(m, func(r *access.Rights, req *kmsg.AddOffsetsToTxnRequest) error {
		if err := r.Check(access.Write, access.TransactionalID, req.TransactionalID); err != nil {
			return err
		}
		return r.Check(access.Read, access.Group, req.Group)
	})
	on(m, func(r *access.Rights, req *delaymsg.Request) error {
		if target, _ := delaymsg.Target(req.Topic); req.List != nil { // which shows keys
			return r.Check(access.Read, access.Topic, target)
		}
		return r.Check(access.Describe, access.Topic, req.Topic)
	})
	return m
}

func clusterRules(m table) {
	onCluster[*kmsg.DescribeLogDirsRequest](m, access.Describe)
	onCluster[*kmsg.DescribeQuorumRequest](m, access.Describe)
	onCluster[*kmsg.DescribeACLsRequest](m, access.Describe)
	onCluster[*kmsg.DescribeUserSCRAMCredentialsRequest](m, access.Describe)
	onCluster[*kmsg.ListPartitionReassignmentsRequest](m, access.Describe)
	onCluster[*clustermsg.LayoutRequest](m, access.Describe)
	onCluster[*kmsg.DescribeClientQuotasRequest](m, access.DescribeConfigs)
	onCluster[*kmsg.ListConfigResourcesRequest](m, access.DescribeConfigs)
	onCluster[*kmsg.AlterClientQuotasRequest](m, access.AlterConfigs)
	onCluster[*kmsg.CreateACLsRequest](m, access.Alter)
	onCluster[*kmsg.AlterUserSCRAMCredentialsRequest](m, access.Alter)
	onCluster[*statemsg.HoldRequest](m, access.Alter)
	onCluster[*statemsg.ExportRequest](m, access.Alter)
	onCluster[*statemsg.ImportRequest](m, access.Alter)
	onCluster[*kmsg.ElectLeadersRequest](m, access.Alter)
	onCluster[*kmsg.AlterPartitionAssignmentsRequest](m, access.Alter)
	onCluster[*clustermsg.DecommissionRequest](m, access.Alter)
	onCluster[*clustermsg.RecoverRequest](m, access.Alter)
	onCluster[*backupmsg.PinRequest](m, access.Alter)
	onCluster[*backupmsg.ExportRequest](m, access.Alter)
	onCluster[*backupmsg.LoadRequest](m, access.Alter)
	onCluster[*clustermsg.ReclaimRequest](m, access.Alter)
	on(m, func(r *access.Rights, _ *kmsg.DeleteACLsRequest) error {
		if !r.Enforced() { // there is no admin to lift a denial that shuts everyone out
			return nil
		}
		return r.CheckCluster(access.Alter)
	})
}

// groupRules leaves it to the handlers to check the topics that a request also names.
func groupRules(m table) {
	onGroup(m, access.Read, func(req *kmsg.JoinGroupRequest) string { return req.Group })
	onGroup(m, access.Read, func(req *kmsg.SyncGroupRequest) string { return req.Group })
	onGroup(m, access.Read, func(req *kmsg.HeartbeatRequest) string { return req.Group })
	onGroup(m, access.Read, func(req *kmsg.LeaveGroupRequest) string { return req.Group })
	onGroup(m, access.Delete, func(req *kmsg.OffsetDeleteRequest) string { return req.Group })
	onGroup(m, access.Read, func(req *kmsg.ConsumerGroupHeartbeatRequest) string { return req.Group })
	onGroup(m, access.Read, func(req *kmsg.ShareGroupHeartbeatRequest) string { return req.GroupID })
	onGroup(m, access.Read, func(req *kmsg.ShareFetchRequest) string { return wire.OrEmpty(req.GroupID) })
	onGroup(m, access.Read, func(req *kmsg.ShareAcknowledgeRequest) string { return wire.OrEmpty(req.GroupID) })
	onGroup(m, access.Read, func(req *kmsg.AlterShareGroupOffsetsRequest) string { return req.GroupID })
	onGroup(m, access.Delete, func(req *kmsg.DeleteShareGroupOffsetsRequest) string { return req.GroupID })
}

func on[R kmsg.Request](m table, check func(*access.Rights, R) error) {
	var kind R
	m[kind.Key()] = func(rights *access.Rights, req kmsg.Request) kmsg.Response {
		if err := check(rights, req.(R)); err != nil {
			return refusal(req, err)
		}
		return nil
	}
}

func onCluster[R kmsg.Request](m table, op access.Operation) {
	on(m, func(r *access.Rights, _ R) error { return r.CheckCluster(op) })
}

func onGroup[R kmsg.Request](m table, op access.Operation, group func(R) string) {
	on(m, func(r *access.Rights, req R) error { return r.Check(op, access.Group, group(req)) })
}
