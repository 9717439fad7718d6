package groupapi_test

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// shared is the cluster of every test that stops no broker.
var shared *broker.Cluster

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	dir, err := os.MkdirTemp("", "groupapi")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if shared, err = broker.StartCluster(ctx, broker.ClusterConfig{Dir: dir}); err != nil {
		return err
	}
	m.Run()
	return shared.Close()
}

// awaitBalance waits until no coordinator is about to move.
func awaitBalance(t *testing.T, cluster *broker.Cluster) {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new(controller.GroupsTopic)}}}
	wait.For(t, "every shard's preferred leader", func() bool {
		shards := ask[*kmsg.MetadataResponse](t, cluster.Addrs()[0], 1, req).Topics[0].Partitions
		return len(shards) > 0 && !slices.ContainsFunc(shards, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader != p.Replicas[0] })
	})
}

var (
	prepare   sync.Once
	sharedIDs = map[string][16]byte{"unknown": {0xff}} // of topics, by name
)

// useShared makes sure that the shared cluster is calm, and has the topics "a" and "b".
func useShared(t *testing.T) {
	prepare.Do(func() {
		awaitBalance(t, shared)
		brokertest.CreateTopic(t, shared.Addrs(), "a", 2, nil)
		brokertest.CreateTopic(t, shared.Addrs(), "b", 2, nil)
		for _, addr := range shared.Addrs() {
			wait.For(t, "a broker to know the topics", func() bool {
				req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("a")}, {Topic: new("b")}}}
				for _, topic := range ask[*kmsg.MetadataResponse](t, addr, 12, req).Topics {
					if sharedIDs[*topic.Topic] = topic.TopicID; topic.ErrorCode != 0 {
						return false
					}
				}
				return true
			})
		}
	})
}

func sharedName(id [16]byte) string {
	for name, known := range sharedIDs {
		if known == id {
			return name
		}
	}
	return ""
}

func fresh() string { return rand.Text() }

// roundTrip sends req at exactly that version, with none of a client's routing
// or retries.
func roundTrip(addr string, version int16, req kmsg.Request) (kmsg.Response, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return nil, err
	}
	req.SetVersion(version)
	if _, err := conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("tester")).AppendRequest(nil, req, 1)); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(conn, body); err != nil {
		return nil, err
	}
	resp, header := req.ResponseKind(), 4
	if resp.IsFlexible() {
		header++
	}
	return resp, resp.ReadFrom(body[header:])
}

func ask[R kmsg.Response](t *testing.T, addr string, version int16, req kmsg.Request) R {
	t.Helper()
	resp, err := roundTrip(addr, version, req)
	if err != nil {
		t.Fatalf("%s v%d: %v", kmsg.NameForKey(req.Key()), version, err)
	}
	return resp.(R)
}

func expect(t *testing.T, what string, code int16, want *kerr.Error) {
	t.Helper()
	if got := kerr.TypedErrorForCode(code); got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// eachVersion runs test, on a new group, at every advertised version of an API.
func eachVersion(t *testing.T, key kmsg.Key, test func(t *testing.T, version int16, g *rawGroup)) {
	t.Parallel()
	useShared(t)
	for _, api := range ask[*kmsg.ApiVersionsResponse](t, shared.Addrs()[0], 0, kmsg.NewPtrApiVersionsRequest()).ApiKeys {
		if api.ApiKey == key.Int16() {
			for version := api.MinVersion; version <= api.MaxVersion; version++ {
				t.Run(fmt.Sprint("v", version), func(t *testing.T) { test(t, version, locate(t, shared, fresh())) })
			}
			return
		}
	}
	t.Fatalf("%s is not advertised", key.Name())
}

// rawGroup speaks to one group's coordinator.
type rawGroup struct {
	t     *testing.T
	id    string
	node  int32
	addr  string
	other string // a broker that is not the coordinator
}

// locate waits until a broker names itself as the group's coordinator, and serves.
func locate(t *testing.T, cluster *broker.Cluster, id string) *rawGroup {
	t.Helper()
	g, addrs := &rawGroup{t: t, id: id}, cluster.Addrs()
	wait.For(t, "the coordinator", func() bool {
		for i, addr := range addrs {
			resp, err := roundTrip(addr, 0, &kmsg.FindCoordinatorRequest{CoordinatorKey: id})
			if found, _ := resp.(*kmsg.FindCoordinatorResponse); err == nil && net.JoinHostPort(found.Host, strconv.Itoa(int(found.Port))) == addr {
				g.node, g.addr, g.other = found.NodeID, addr, addrs[(i+1)%len(addrs)]
				return ask[*kmsg.OffsetFetchResponse](t, addr, 7, &kmsg.OffsetFetchRequest{Group: id}).ErrorCode == 0
			}
		}
		return false
	})
	return g
}

var subscription = (&kmsg.ConsumerMemberMetadata{Topics: []string{"a"}}).AppendTo(nil)

func (g *rawGroup) joinRequest(member string, instance *string) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Group: g.id, MemberID: member, InstanceID: instance, SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription}},
	}
}

// join makes the group's first member, and returns its id.
func (g *rawGroup) join(instance *string) string {
	g.t.Helper()
	version := int16(3)
	if instance != nil {
		version = 9
	}
	resp := ask[*kmsg.JoinGroupResponse](g.t, g.addr, version, g.joinRequest("", instance))
	expect(g.t, "joining", resp.ErrorCode, nil)
	return resp.MemberID
}

func (g *rawGroup) syncRequest(member string) *kmsg.SyncGroupRequest {
	return &kmsg.SyncGroupRequest{
		Group: g.id, MemberID: member, Generation: 1, ProtocolType: new("consumer"), Protocol: new("range"),
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: member, MemberAssignment: []byte("mine")}},
	}
}

// stabilize takes the group to generation 1, and returns its only member's id.
func (g *rawGroup) stabilize(instance *string) string {
	g.t.Helper()
	member := g.join(instance)
	expect(g.t, "syncing", ask[*kmsg.SyncGroupResponse](g.t, g.addr, 5, g.syncRequest(member)).ErrorCode, nil)
	return member
}

func (g *rawGroup) heartbeat(member string) int16 {
	g.t.Helper()
	return ask[*kmsg.HeartbeatResponse](g.t, g.addr, 4, &kmsg.HeartbeatRequest{Group: g.id, MemberID: member, Generation: 1}).ErrorCode
}

func (g *rawGroup) leave(member string) {
	g.t.Helper()
	expect(g.t, "leaving", ask[*kmsg.LeaveGroupResponse](g.t, g.addr, 0, &kmsg.LeaveGroupRequest{Group: g.id, MemberID: member}).ErrorCode, nil)
}

// commitRequest commits to partition 0, from outside the group.
func (g *rawGroup) commitRequest(topic string, offset int64) *kmsg.OffsetCommitRequest {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = g.id
	req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
		{Offset: offset, LeaderEpoch: 3, Metadata: new("note")},
	}}}
	return req
}

func (g *rawGroup) commit(topic string, offset int64) {
	g.t.Helper()
	wait.For(g.t, "the coordinator to know "+topic, func() bool {
		code := ask[*kmsg.OffsetCommitResponse](g.t, g.addr, 8, g.commitRequest(topic, offset)).Topics[0].Partitions[0].ErrorCode
		if code != kerr.UnknownTopicOrPartition.Code {
			expect(g.t, "committing", code, nil)
		}
		return code == 0
	})
}

// offsets lists all of the group's, as "topic/partition=offset@epoch:metadata".
func (g *rawGroup) offsets() string {
	g.t.Helper()
	resp := ask[*kmsg.OffsetFetchResponse](g.t, g.addr, 7, &kmsg.OffsetFetchRequest{Group: g.id})
	expect(g.t, "fetching offsets", resp.ErrorCode, nil)
	return listOffsets(resp.Topics)
}

func listOffsets(topics []kmsg.OffsetFetchResponseTopic) string {
	var list []string
	for _, t := range topics {
		for _, p := range t.Partitions {
			list = append(list, fmt.Sprintf("%s/%d=%d@%d:%s", t.Topic, p.Partition, p.Offset, p.LeaderEpoch, *p.Metadata))
		}
	}
	return fmt.Sprint(list)
}

func (g *rawGroup) state() string {
	g.t.Helper()
	described := ask[*kmsg.DescribeGroupsResponse](g.t, g.addr, 5, &kmsg.DescribeGroupsRequest{Groups: []string{g.id}}).Groups[0]
	expect(g.t, "describing", described.ErrorCode, nil)
	return described.State
}
