package rules_test

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/txnmsg"
)

// names are the resources that a request is about.
type names struct {
	topic, group, transaction, user string
	topicID                         [16]byte
}

// request fills every list of a request with one element, and every name with one of n.
func (n names) request(key kmsg.Key, version int16) kmsg.Request {
	switch key {
	case delaymsg.Key:
		return &delaymsg.Request{Topic: delaymsg.Staging(n.topic)}
	case queuemsg.RedriveKey:
		return &queuemsg.RedriveRequest{Queue: []byte(n.group), Topic: n.topic, From: queuemsg.Mailbox{Topic: n.topic}}
	case backupmsg.PinKey:
		return new(backupmsg.PinRequest)
	case backupmsg.ExportKey:
		return new(backupmsg.ExportRequest)
	case backupmsg.LoadKey:
		return new(backupmsg.LoadRequest)
	case statemsg.HoldKey:
		return &statemsg.HoldRequest{Request: statemsg.With(statemsg.Hold{Millis: 1})}
	case statemsg.ExportKey:
		return &statemsg.ExportRequest{Request: statemsg.With(statemsg.Export{Section: statemsg.PolicySection})}
	case statemsg.ImportKey:
		return &statemsg.ImportRequest{Request: statemsg.With(statemsg.Import{})}
	case clustermsg.LayoutKey:
		return new(clustermsg.LayoutRequest)
	case clustermsg.DecommissionKey:
		return &clustermsg.DecommissionRequest{Broker: new(int32(99))}
	case clustermsg.ReclaimKey:
		return new(clustermsg.ReclaimRequest)
	case clustermsg.RecoverKey:
		return &clustermsg.RecoverRequest{Lost: []int32{99}}
	}
	req := key.Request()
	n.fill("", reflect.ValueOf(req).Elem())
	if plain, ok := req.(*kmsg.InitProducerIDRequest); ok {
		req = &txnmsg.InitRequest{InitProducerIDRequest: *plain}
	}
	req.SetVersion(version)
	return req
}

func (n names) fill(field string, v reflect.Value) {
	value, named := map[string]any{
		"Topic": n.topic, "TopicNames": n.topic, "SubscribedTopicNames": n.topic, "TopicID": n.topicID, "ResourceName": n.topic,
		"Group": n.group, "Groups": n.group, "GroupID": n.group, "GroupIDs": n.group, "CoordinatorKey": n.group, "CoordinatorKeys": n.group,
		"TransactionalID": n.transaction, "TransactionalIDs": n.transaction, "Name": n.user, "MemberID": "member",
		"Records": batchOf(batch.Producer{ID: -1, Epoch: -1, Sequence: -1}, "intrusion"), "Acks": int16(-1),
		"MaxBytes": int32(1 << 20), "PartitionMaxBytes": int32(1 << 20), "MaxRecords": int32(10), "ResponsePartitionLimit": int32(10),
		"TimeoutMillis": int32(10_000), "TransactionTimeoutMillis": int32(600_000), "SessionTimeoutMillis": int32(60_000), "RebalanceTimeoutMillis": int32(60_000),
	}[field]
	switch {
	case named && reflect.TypeOf(value) == v.Type():
		v.Set(reflect.ValueOf(value))
	case v.Type() == reflect.TypeFor[kmsg.ConfigResourceType]():
		v.SetInt(int64(kmsg.ConfigResourceTypeTopic))
	case v.Kind() == reflect.Pointer && named:
		v.Set(reflect.New(v.Type().Elem()))
		n.fill(field, v.Elem())
	case v.Kind() == reflect.Slice && (named || field == "Partitions" || v.Type().Elem().Kind() == reflect.Struct):
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		n.fill(field, v.Index(0))
	case v.Kind() == reflect.Struct && field != "UnknownTags":
		if withDefaults, ok := v.Addr().Interface().(interface{ Default() }); ok {
			withDefaults.Default()
		}
		for f, inner := range v.Fields() {
			n.fill(f.Name, inner)
		}
	}
}

// need is a right on the resource of its kind that a request names.
type need struct {
	kind access.Kind
	op   access.Operation
}

func topic(op access.Operation) need       { return need{access.Topic, op} }
func group(op access.Operation) need       { return need{access.Group, op} }
func transaction(op access.Operation) need { return need{access.TransactionalID, op} }
func cluster(op access.Operation) need     { return need{access.Cluster, op} }

// A probe is a request, and the rights that Kafka asks for it in the order in
// which they are checked. One that needs none may only list what its sender sees.
type probe struct {
	key    kmsg.Key
	needs  []need
	adjust func(names, kmsg.Request)
}

func needs(key kmsg.Key, needs ...need) probe { return probe{key: key, needs: needs} }

func variant[R kmsg.Request](adjust func(names, R), needs ...need) probe {
	var kind R
	return probe{kmsg.Key(kind.Key()), needs, func(n names, req kmsg.Request) { adjust(n, req.(R)) }}
}

func (p probe) request(n names, version int16) kmsg.Request {
	req := n.request(p.key, version)
	if p.adjust != nil {
		p.adjust(n, req)
	}
	return req
}

// groups is the pattern of the groups on which p needs its rights.
func (p probe) groups(n names) string {
	if p.key == queuemsg.RedriveKey {
		return queuemsg.RedriveGroup(n.group)
	}
	return n.group + "*"
}

const read, write, describe, remove = access.Read, access.Write, access.Describe, access.Delete

// probes has every advertised API but those of the login. The topic is deleted last.
var probes = []probe{
	needs(kmsg.ApiVersions),
	needs(kmsg.DescribeCluster),
	needs(kmsg.ListGroups),
	needs(kmsg.ListTransactions),
	variant(func(_ names, r *kmsg.MetadataRequest) { r.Topics = nil }),
	variant(func(_ names, r *kmsg.DescribeTopicPartitionsRequest) { r.Topics = nil }),

	needs(kmsg.Produce, topic(write)),
	variant(func(n names, r *kmsg.ProduceRequest) { r.TransactionID = &n.transaction }, transaction(write), topic(write)),
	needs(kmsg.Fetch, topic(read)),
	variant(func(_ names, r *kmsg.FetchRequest) { r.ReplicaID, r.ReplicaState.ID = 1, 1 }, topic(read)),
	needs(kmsg.ListOffsets, topic(describe)),
	needs(kmsg.OffsetForLeaderEpoch, topic(describe)),
	needs(kmsg.DescribeProducers, topic(read)),
	variant(func(_ names, r *kmsg.DeleteRecordsRequest) { r.Topics[0].Partitions[0].Offset = -1 }, topic(remove)),
	needs(delaymsg.Key, topic(describe)),
	variant(func(_ names, r *delaymsg.Request) { r.List = &delaymsg.ListQuery{Limit: 10} }, topic(read)),
	variant(func(_ names, r *delaymsg.Request) { r.Outcome = new(delaymsg.OutcomeQuery) }, topic(describe)),

	needs(kmsg.Metadata, topic(describe)),
	variant(func(_ names, r *kmsg.MetadataRequest) {
		r.Topics[0].TopicID, r.AllowAutoTopicCreation = [16]byte{}, true
	}, topic(describe)),
	variant(func(_ names, r *kmsg.MetadataRequest) {
		if r.Version >= 12 {
			r.Topics[0].Topic = nil
		}
	}, topic(describe)),
	needs(kmsg.DescribeTopicPartitions, topic(describe)),
	variant(func(_ names, r *kmsg.CreateTopicsRequest) {
		r.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: r.Topics[0].Topic, NumPartitions: 1, ReplicationFactor: 1}}
	}, topic(access.Create)),
	variant(func(_ names, r *kmsg.CreatePartitionsRequest) { r.Topics[0].Count, r.Topics[0].Assignment = 2, nil }, topic(access.Alter)),
	needs(kmsg.DescribeConfigs, topic(access.DescribeConfigs)),
	variant(func(n names, r *kmsg.DescribeConfigsRequest) {
		r.Resources[0].ResourceType, r.Resources[0].ResourceName = kmsg.ConfigResourceTypeGroupConfig, n.group
	}, group(access.DescribeConfigs)),
	variant(func(_ names, r *kmsg.DescribeConfigsRequest) {
		r.Resources[0].ResourceType, r.Resources[0].ResourceName = kmsg.ConfigResourceTypeBroker, "1"
	}, cluster(access.DescribeConfigs)),
	variant(func(_ names, r *kmsg.AlterConfigsRequest) {
		r.Resources[0].Configs[0] = kmsg.AlterConfigsRequestResourceConfig{Name: "retention.ms", Value: new("123456789")}
	}, topic(access.AlterConfigs)),
	variant(func(n names, r *kmsg.AlterConfigsRequest) {
		r.Resources[0] = kmsg.AlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: n.group}
	}, group(access.AlterConfigs)),
	needs(kmsg.IncrementalAlterConfigs, topic(access.AlterConfigs)),
	variant(func(n names, r *kmsg.IncrementalAlterConfigsRequest) {
		r.Resources[0].ResourceType, r.Resources[0].ResourceName = kmsg.ConfigResourceTypeGroupConfig, n.group
	}, group(access.AlterConfigs)),

	needs(kmsg.FindCoordinator, group(describe)),
	variant(func(n names, r *kmsg.FindCoordinatorRequest) {
		r.Version, r.CoordinatorType, r.CoordinatorKey, r.CoordinatorKeys = max(r.Version, 1), 1, n.transaction, []string{n.transaction}
	}, transaction(describe)),
	needs(kmsg.JoinGroup, group(read)),
	needs(kmsg.SyncGroup, group(read)),
	needs(kmsg.Heartbeat, group(read)),
	needs(kmsg.LeaveGroup, group(read)),
	needs(kmsg.OffsetCommit, group(read), topic(read)),
	variant(func(_ names, r *kmsg.OffsetFetchRequest) { r.Groups[0].MemberID = nil }, group(describe), topic(describe)),
	variant(func(_ names, r *kmsg.OffsetFetchRequest) {
		r.Version, r.Topics, r.Groups[0].Topics, r.Groups[0].MemberID = max(r.Version, 2), nil, nil, nil
	}, group(describe)),
	needs(kmsg.DescribeGroups, group(describe)),
	needs(kmsg.ConsumerGroupDescribe, group(describe)),
	needs(kmsg.ShareGroupDescribe, group(describe)),
	needs(kmsg.OffsetDelete, group(remove), topic(read)),
	needs(kmsg.DeleteGroups, group(remove)),
	needs(kmsg.ConsumerGroupHeartbeat, group(read), topic(describe)),
	variant(func(n names, r *kmsg.AlterShareGroupOffsetsRequest) { r.GroupID = n.queue() }, group(read), topic(read)),
	variant(func(n names, r *kmsg.DescribeShareGroupOffsetsRequest) { r.Groups[0].GroupID = n.queue() }, group(describe), topic(describe)),
	variant(func(n names, r *kmsg.DeleteShareGroupOffsetsRequest) { r.GroupID = n.queue() }, group(remove), topic(read)),
	variant(func(n names, r *kmsg.ShareGroupHeartbeatRequest) { r.GroupID = n.queue() }, group(read), topic(describe)),
	variant(func(n names, r *kmsg.ShareFetchRequest) {
		r.GroupID, r.Topics[0].Partitions[0].AcknowledgementBatches, r.ForgottenTopicsData = new(n.queue()), nil, nil
	}, group(read), topic(read)),
	needs(kmsg.ShareAcknowledge, group(read)),
	needs(queuemsg.RedriveKey, group(describe), topic(read)),
	variant(func(_ names, r *queuemsg.RedriveRequest) { r.Send = new(queuemsg.Redrive) }, group(read), topic(read), topic(write)),

	needs(kmsg.InitProducerID, transaction(write)),
	variant(func(_ names, r *txnmsg.InitRequest) { r.TransactionalID = nil }, cluster(access.IdempotentWrite)),
	variant(func(_ names, r *txnmsg.InitRequest) { r.Enable2PC = true }, transaction(write), transaction(access.TwoPhaseCommit)),
	variant(func(_ names, r *kmsg.AddPartitionsToTxnRequest) { r.Version = min(r.Version, 3) }, transaction(write), topic(write)),
	variant(func(_ names, r *kmsg.AddPartitionsToTxnRequest) { r.Version = max(r.Version, 4) }, cluster(kmsg.ACLOperationClusterAction)),
	needs(kmsg.AddOffsetsToTxn, transaction(write), group(read)),
	needs(kmsg.TxnOffsetCommit, transaction(write), group(read), topic(read)),
	needs(kmsg.WriteTxnMarkers, cluster(access.Alter)),
	needs(kmsg.WriteTxnMarkers, cluster(kmsg.ACLOperationClusterAction)),
	needs(kmsg.EndTxn, transaction(write)),
	needs(kmsg.DescribeTransactions, transaction(describe)),

	variant(func(_ names, r *kmsg.DescribeLogDirsRequest) { r.Topics = nil }, cluster(describe)),
	needs(kmsg.DescribeClientQuotas, cluster(access.DescribeConfigs)),
	needs(kmsg.AlterClientQuotas, cluster(access.AlterConfigs)),
	needs(kmsg.ListConfigResources, cluster(access.DescribeConfigs)),
	needs(kmsg.DescribeQuorum, cluster(describe)),
	needs(kmsg.ElectLeaders, cluster(access.Alter)),
	needs(kmsg.ListPartitionReassignments, cluster(describe)),
	needs(kmsg.AlterPartitionAssignments, cluster(access.Alter)),
	needs(statemsg.HoldKey, cluster(access.Alter)),
	needs(statemsg.ExportKey, cluster(access.Alter)),
	needs(statemsg.ImportKey, cluster(access.Alter)),
	needs(clustermsg.DecommissionKey, cluster(access.Alter)),
	needs(clustermsg.RecoverKey, cluster(access.Alter)),
	needs(clustermsg.ReclaimKey, cluster(access.Alter)),
	needs(backupmsg.PinKey, cluster(access.Alter)),
	needs(backupmsg.ExportKey, cluster(access.Alter)),
	needs(backupmsg.LoadKey, cluster(access.Alter)),
	needs(clustermsg.LayoutKey, cluster(describe)),
	variant(func(_ names, r *kmsg.DescribeACLsRequest) {
		*r = kmsg.DescribeACLsRequest{Version: r.Version, ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1} // any
	}, cluster(describe)),
	variant(func(n names, r *kmsg.CreateACLsRequest) {
		r.Creations[0] = access.ACL{Kind: access.Topic, Name: n.topic, User: n.user, Host: access.Any, Operation: access.All}.Creation()
	}, cluster(access.Alter)),
	variant(func(n names, r *kmsg.DeleteACLsRequest) {
		r.Filters[0] = anyACL()
		r.Filters[0].Principal = new("User:" + n.user)
	}, cluster(access.Alter)),
	variant(func(_ names, r *kmsg.DescribeUserSCRAMCredentialsRequest) { r.Users = nil }, cluster(describe)),
	variant(func(_ names, r *kmsg.AlterUserSCRAMCredentialsRequest) {
		r.Deletions[0].Mechanism, r.Upsertions = 1, nil
	}, cluster(access.Alter)),

	variant(func(_ names, r *kmsg.DeleteTopicsRequest) { r.Topics[0].Topic = nil }, topic(remove)),
	variant(func(_ names, r *kmsg.DeleteTopicsRequest) { r.Topics[0].TopicID = [16]byte{} }, topic(remove)),
}

// queue is a share group, to which the ACLs of the group apply by prefix.
func (n names) queue() string { return n.group + "-queue" }
