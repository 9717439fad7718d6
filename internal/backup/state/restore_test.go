package state

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/quota"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func storedTopic(name string, partitions int32) Topic {
	return Topic{Name: name, ID: uuid.New(), Partitions: partitions, Replicas: 1, Level: 2, QueueKeys: make([]uint64, partitions)}
}

func (r *rig) commit(group, topic string, offset int64, metadata string) {
	r.Helper()
	offsets := kadm.Offsets{}
	offsets.Add(kadm.Offset{Topic: topic, At: offset, LeaderEpoch: 9, Metadata: metadata})
	r.must(r.adm.CommitAllOffsets(r.ctx, group, offsets))
}

// probe returns the errors of a ListOffsets and an OffsetFetch, sent once to the only broker.
func (r *rig) probe(topic string) (list, fetch error) {
	only := r.cl.SeedBrokers()[0]
	listed, err := (&kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: -1}}},
	}}).RequestWith(r.ctx, only)
	r.must(err)
	detail, err := r.adm.ListTopics(r.ctx, topic)
	r.must(err)
	fetched, err := (&kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{
		{Group: "g", MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, TopicID: detail[topic].ID, Partitions: []int32{0}}}},
	}}).RequestWith(r.ctx, only)
	r.must(err)
	return kerr.ErrorForCode(listed.Topics[0].Partitions[0].ErrorCode), kerr.ErrorForCode(fetched.Groups[0].ErrorCode)
}

func (r *rig) producerID() int64 {
	resp, err := (&kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1}).RequestWith(r.ctx, r.cl)
	r.must(err)
	r.must(kerr.ErrorForCode(resp.ErrorCode))
	return resp.ProducerID
}

func TestAWholeRestore(t *testing.T) {
	t.Parallel()
	from := newRig(t, oneBroker(t))
	_, err := from.adm.AlterBrokerConfigs(from.ctx, []kadm.AlterConfig{{Name: "log.retention.ms", Value: new("7200000")}})
	from.must(err)
	from.createTopic("orders", 2, map[string]string{"max.message.bytes": "5000"})
	from.createTopic("deleted", 1, nil)
	from.commit("g", "orders", 3, "\xff not UTF-8")
	from.commit("ahead \xff", "orders", 99, "")
	from.commit("stale", "deleted", 1, "")
	_, err = from.adm.DeleteTopic(from.ctx, "deleted")
	from.must(err)
	from.must(client.SetGroupSettings(from.ctx, from.cl, "jobs", map[string]*string{queuemsg.MaxAttempts: new("7"), "worker." + queuemsg.Order: new("key")}))
	oldProducer := from.producerID()
	s := from.cut(CutOptions{})
	if len(s.Groups) != 2 || len(s.Topics) != 1 {
		t.Fatalf("the snapshot has the groups %+v and the topics %+v", s.Groups, s.Topics)
	}

	r := newRig(t, oneBroker(t))
	r.producerID() // the broker now holds a block of low ids
	r.must(client.SetGroupSettings(r.ctx, r.cl, "jobs", map[string]*string{"worker." + queuemsg.Lock: new("1000")}))
	begun, err := Begin(r.ctx, r.cl, s, Options{Backup: "b1"})
	r.must(err)

	list, fetch := r.probe("orders")
	r.refused(list, kerr.NotLeaderForPartition)
	r.refused(fetch, kerr.CoordinatorLoadInProgress)
	grown, err := r.adm.CreatePartitions(r.ctx, 1, "orders")
	r.refused(cmp.Or(err, grown.Error()), kerr.PolicyViolation)
	described, err1 := admin.Wrap(r.cl).Topic(r.ctx, "orders")
	status, err2 := admin.Wrap(r.cl).Cluster(r.ctx)
	if r.must(cmp.Or(err1, err2)); !described.Restoring || status.Restoring != 1 {
		t.Fatalf("describe says %v and status %d", described.Restoring, status.Restoring)
	}
	expectText(t, strings.Join(r.cut(CutOptions{}).Notes(), ""), `topic "orders" is not in the backup`)
	_, err = Begin(r.ctx, r.cl, s, Options{Backup: "another"})
	expectText(t, fmt.Sprint(err), `already has topic "orders"`)

	// The mark outlasts a restart, and a second run takes over the first one's topic.
	r.must(cmp.Or(r.cluster.StopNode(1), r.cluster.StartNode(r.ctx, 1)))
	r.restore(s, Options{}, 10)
	r.must(cmp.Or(r.probe("orders")))
	got := r.cut(CutOptions{})
	if orders := got.Topics[0]; orders.ID != begun.Topics[0].ID || orders.ID == s.Topics[0].ID || !reflect.DeepEqual(orders.Settings, s.Topics[0].Settings) {
		t.Errorf("the topic is %+v, and was %+v", orders, s.Topics[0])
	}
	if !reflect.DeepEqual(got.Settings, s.Settings) {
		t.Errorf("the cluster's settings are %v, and were %v", got.Settings, s.Settings)
	}
	if jobs := got.GroupSettings[0].Settings; jobs[queuemsg.MaxAttempts] != "7" || jobs["worker."+queuemsg.Order] != "key" || jobs[queuemsg.Lock] != "1000" {
		t.Errorf("the queue's settings are %v", jobs)
	}
	expectOffset := func(group string, at int64, metadata string) {
		t.Helper()
		offsets, err := r.adm.FetchOffsets(r.ctx, group)
		if o, _ := offsets.Lookup("orders", 0); err != nil || o.At != at || o.LeaderEpoch != -1 || o.Metadata != metadata {
			t.Errorf("group %q has %+v, %v; want offset %d without an epoch", group, o, err, at)
		}
	}
	expectOffset("g", 3, "\xff not UTF-8")
	expectOffset("ahead \xff", 10, "")
	if id := r.producerID(); id < s.NextProducerID+1<<20 {
		t.Errorf("a new producer has the id %d, too near the backup's %d", id, oldProducer)
	}

	// Once the topic is open, neither another run nor a late request of an earlier one moves its groups.
	r.commit("g", "orders", 5, "")
	r.restore(s, Options{}, 10)
	r.refused(begun.Finish(r.ctx, func(string, int32) int64 { return 10 }), kerr.PolicyViolation)
	if offsets, err := r.adm.FetchOffsets(r.ctx, "g"); err != nil || offsets["orders"][0].At != 5 {
		t.Errorf("the group went back to %+v, %v", offsets, err)
	}

	// A single topic brings no group along, and can be deleted halfway.
	single := Options{Backup: "b1", Topics: map[string]string{"orders": "copy"}}
	begun, err = Begin(r.ctx, r.cl, s, single)
	r.must(err)
	_, err = r.adm.DeleteTopic(r.ctx, "copy")
	r.must(err)
	expectText(t, fmt.Sprint(begun.Finish(r.ctx, nil)), "deleted during its restore")
	before := r.cut(CutOptions{})
	r.restore(s, single, 10)
	after := r.cut(CutOptions{})
	if !reflect.DeepEqual(before.Groups, after.Groups) || after.Topics[0].Settings["retention.ms"] != "7200000" {
		t.Errorf("the groups went from %+v to %+v, and the copy is %+v", before.Groups, after.Groups, after.Topics[0])
	}
}

func TestLargeStateTakesManyPagesAndRequests(t *testing.T) {
	t.Parallel()
	r := newRig(t, oneBroker(t), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	jobs := storedTopic("jobs", 2)
	jobs.Staging = &statemsg.Staging{ID: uuid.New(), IDPartitions: 1}
	p := statemsg.Progress{Partition: statemsg.Partition{Topic: jobs.ID}, Start: 5, Dead: 9, Published: 9, Lost: 2, Duplicates: 1}
	q := statemsg.Queue{Name: "q", JobIDWindow: 1 << 40}
	id := func(n int64) []byte { return fmt.Appendf(nil, "%016d", n) }
	for n := range int64(16_000) {
		at := 5 + 2*n
		p.Retries = append(p.Retries, statemsg.Retry{First: at, Last: at, Attempts: 2, Crashes: 1, Due: 1<<42 + n})
		p.Done, p.OpenJobs = append(p.Done, [2]int64{at + 1, at + 1}), append(p.OpenJobs, statemsg.OpenJob{Offset: at, ID: id(at)})
		q.FinishedJobs = append(q.FinishedJobs, statemsg.FinishedJob{ID: id(at + 1), Time: 1<<41 + n})
	}
	p.Errors = []statemsg.Failure{{Offset: 5, Error: "boom"}}
	p.Dead, p.Letters = p.Dead+1, []statemsg.Letter{{Offset: 0, Attempts: 3, Rejected: true, Error: "bad", Topic: "dead"}}
	q.Partitions = []statemsg.Progress{p}
	if size := len(statemsg.Encode(q)); size <= statemsg.PageBytes {
		t.Fatalf("the queue takes only %d bytes", size)
	}
	s := &Snapshot{Version: version, Topics: []Topic{jobs}, Groups: []statemsg.Group{{Name: "q", Share: true}}, Queues: []statemsg.Queue{q}}

	// Records are not loaded here, so the state is read before the queue can run.
	restore, err := Begin(r.ctx, r.cl, s, Options{Backup: "b1"})
	r.must(err)
	for range 2 {
		r.must(restore.restoreReaders(r.ctx, newMapping(s, restore.Topics, func(string, int32) int64 { return 1 << 20 })))
	}
	catalog, err := firstCatalog(r.ctx, r.cl, "")
	r.must(err)
	queues, err := exportShards[statemsg.Queue](r.ctx, r.cl, statemsg.QueuesSection, catalog.QueueShards)
	r.must(err)
	got := queues[0]
	p.Topic, p.Ledger, p.Lineage = restore.Topics[0].ID, got.Partitions[0].Ledger, got.Partitions[0].Lineage
	if !reflect.DeepEqual(got.Partitions[0], p) || !reflect.DeepEqual(got.FinishedJobs, q.FinishedJobs) || got.JobIDWindow != q.JobIDWindow {
		t.Error("the queue differs from what was imported")
	}
	if len(got.Partitions) != 2 || got.Partitions[1].Start != 0 {
		t.Error("the queue does not begin at the first record of the partition that it had not started in")
	}
	if staging := catalog.Topics[0].Staging; staging.IDPartitions != 1 || staging.ID != restore.Topics[0].StagingID {
		t.Errorf("the staging topic is %+v", staging)
	}

	at := p.Partition
	bad := func(p statemsg.Progress) statemsg.Import {
		p.Partition = at
		return statemsg.Import{Queues: []statemsg.Queue{{Name: "q", Partitions: []statemsg.Progress{p}}}}
	}
	huge := storedTopic("huge", 1)
	huge.Partitions = 1 << 30
	for i, in := range []statemsg.Import{
		bad(statemsg.Progress{Start: -1}), bad(statemsg.Progress{Done: [][2]int64{{9, 8}}}), bad(statemsg.Progress{Done: [][2]int64{{9, 1<<63 - 1}}}),
		bad(statemsg.Progress{Retries: []statemsg.Retry{{Attempts: -1}}}), bad(statemsg.Progress{OpenJobs: []statemsg.OpenJob{{ID: []byte("short")}}}),
		bad(statemsg.Progress{Letters: []statemsg.Letter{{Topic: "dead", Partition: -1}}}),
		{Ledgers: []statemsg.Ledgers{{Partition: at, Redrives: []statemsg.Ledger{{ID: 7}}}}},
		{Groups: []statemsg.Group{{Name: "g", Offsets: []statemsg.Offset{{Partition: statemsg.Partition{Topic: at.Topic, Index: 9}}}}}},
		{Topics: []statemsg.ListedTopic{{Topic: huge, Source: "b1"}}}, {NextProducerID: 1 << 62}, {Open: make([]uuid.UUID, statemsg.MaxImportItems+1)},
		{Access: statemsg.Access{ACLs: []access.ACL{{Kind: access.Topic, Operation: access.Read}}}},
	} {
		if _, err := ask[statemsg.Imported](r.ctx, r.cl, &statemsg.ImportRequest{Request: statemsg.With(in)}); kerr.InvalidRequest.Code != kafkaerr.Code(err) {
			t.Errorf("bad import %d gave %v", i, err)
		}
	}

	r.must(restore.Finish(r.ctx, func(string, int32) int64 { return 1 << 20 }))
	r.must(r.cl.ProduceSync(r.ctx, &kgo.Record{Topic: "jobs"}).FirstErr()) // the record that a load would have brought
	wait.For(t, "the dead letter that was owed at the backup", func() bool {
		ends, _ := r.adm.ListEndOffsets(r.ctx, "dead")
		return ends["dead"][0].Offset == 1
	})
}

func TestAccessIsRestoredWithoutLockingOutTheOperator(t *testing.T) {
	t.Parallel()
	start := func() *broker.Cluster {
		return brokertest.StartWith(t, broker.ClusterConfig{Size: 1, AdminPassword: brokertest.Password})
	}
	onCluster := func(ops ...access.Operation) []access.ACL {
		return brokertest.Allow(access.Cluster, access.ClusterName, ops...)
	}

	root := newRig(t, start(), brokertest.As(access.Admin))
	brokertest.AddUser(t, root.cluster.Addrs(), "alice", brokertest.Allow(access.Topic, "orders", access.Read))
	brokertest.AddUser(t, root.cluster.Addrs(), "keeper", onCluster(access.Alter))
	brokertest.SetPassword(t, root.cl, "operator", "another password")
	denial := onCluster(access.All)
	denial[0].Deny = true
	brokertest.Grant(t, root.cl, "operator", denial)

	alice, keeper := newRig(t, root.cluster, brokertest.As("alice")), newRig(t, root.cluster, brokertest.As("keeper"))
	for _, r := range []*rig{alice, keeper} {
		_, err := Cut(r.ctx, r.cl, CutOptions{}, func(context.Context, []Topic) error { return nil })
		r.refused(err, kerr.ClusterAuthorizationFailed)
	}
	if s := keeper.cut(CutOptions{WithoutUsers: true}); len(s.Users) != 0 || s.OmittedUsers != 3 || len(s.ACLs) != 3 {
		t.Fatalf("without users the snapshot is %+v", s)
	}
	brokertest.Grant(t, root.cl, "keeper", onCluster(kmsg.ACLOperationClusterAction))
	s := keeper.cut(CutOptions{})
	s.Quotas = []quota.Quota{{Key: quota.Key{Entity: quota.Entity{User: "alice"}, Kind: quota.Produce}, Rate: 1 << 20}}

	cluster := start()
	brokertest.AddUser(t, cluster.Addrs(), "operator", onCluster(access.Alter, access.AlterConfigs))
	r := newRig(t, cluster, brokertest.As("operator"))
	expectText(t, r.restore(s, Options{}, 0), `user "operator" exists and keeps its password`, "would lock out whoever runs this restore")
	newRig(t, cluster, brokertest.As("operator")).restore(s, Options{}, 0)

	got := newRig(t, cluster, brokertest.As("keeper")).cut(CutOptions{}) // by its old password, with its old rights
	for _, a := range s.ACLs {
		if slices.Contains(got.ACLs, a) == a.Deny {
			t.Errorf("%+v is wrongly kept or left out", a)
		}
	}
	if !reflect.DeepEqual(got.Quotas, s.Quotas) {
		t.Errorf("the quotas are %v", got.Quotas)
	}
}
