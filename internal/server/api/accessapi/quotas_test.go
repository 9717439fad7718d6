package accessapi_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/quota"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/webtest"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

type (
	entry     = kmsg.AlterClientQuotasRequestEntry
	part      = kmsg.AlterClientQuotasRequestEntryEntity
	op        = kmsg.AlterClientQuotasRequestEntryOp
	component = kmsg.DescribeClientQuotasRequestComponent
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func setting(e quota.Entity, kind quota.Kind, rate float64) *kmsg.AlterClientQuotasRequest {
	return quota.AlterRequest(e, map[quota.Kind]float64{kind: rate})
}

func set(t *testing.T, c *wiretest.Conn, e quota.Entity, kind quota.Kind, rate float64) {
	t.Helper()
	if got := wiretest.Ask[*kmsg.AlterClientQuotasResponse](c, setting(e, kind, rate)).Entries[0]; got.ErrorCode != 0 {
		t.Fatal(*got.ErrorMessage)
	}
}

// describe gives each entity as its names and rates.
func describe(c *wiretest.Conn, strict bool, components ...component) string {
	resp := wiretest.Ask[*kmsg.DescribeClientQuotasResponse](c, &kmsg.DescribeClientQuotasRequest{Version: 1, Components: components, Strict: strict})
	if resp.ErrorCode != 0 {
		return kerr.TypedErrorForCode(resp.ErrorCode).Message
	}
	var words []string
	for _, e := range resp.Entries {
		word := ""
		for _, p := range e.Entity {
			word += fmt.Sprintf("%.1s=%s,", p.Type, wire.OrEmpty(p.Name))
		}
		for _, v := range e.Values {
			word += fmt.Sprintf("%.1s%v", v.Key, v.Value)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestQuotasAreAlteredAndDescribedOnAnyBroker(t *testing.T) {
	t.Parallel()
	addrs := brokertest.Start(t).Addrs()
	c, other := wiretest.Dial(t, addrs[0]), wiretest.Dial(t, addrs[1])
	user := func(name string) []part { return []part{{Type: "user", Name: &name}} }
	good := []op{{Key: "producer_byte_rate", Value: 1}, {Key: "request_percentage", Value: 0.5}}
	one := func(key string, value float64) []op { return []op{good[1], {Key: key, Value: value}} }
	tests := []struct {
		entry
		refusal string
	}{
		{entry{Entity: user("a"), Ops: good}, ""},
		{entry{Entity: []part{{Type: "client-id", Name: new("x")}, {Type: "user"}}, Ops: good[:1]}, ""},
		{entry{Entity: []part{{Type: "client-id"}}, Ops: good[:1]}, ""},
		{entry{Entity: user("absent"), Ops: []op{{Key: "consumer_byte_rate", Remove: true}}}, ""},
		{entry{Entity: []part{{Type: "ip"}}, Ops: one("connection_creation_rate", 1)}, `quotas by "ip" are not supported`},
		{entry{Entity: user("b"), Ops: one("controller_mutation_rate", 1)}, `"controller_mutation_rate" is not supported`},
		{entry{Entity: user("c"), Ops: one("producer_byte_rate", 0)}, "above 0"},
		{entry{Entity: user("d"), Ops: one("producer_byte_rate", math.NaN())}, "above 0"},
		{entry{Entity: user("e"), Ops: one("producer_byte_rate", math.Inf(1))}, "at most"},
		{entry{Entity: user("f"), Ops: one("consumer_byte_rate", 1.5)}, "whole number"},
		{entry{Entity: user("g"), Ops: one("request_percentage", 1)}, "twice"},
		{entry{Entity: user("h"), Ops: good}, "more than once"},
		{entry{Entity: user("h"), Ops: good}, "more than once"},
		{entry{Entity: append(user("i"), user("j")...), Ops: good}, "twice"},
		{entry{Entity: user("\xff"), Ops: good}, "UTF-8"},
		{entry{Entity: user("<default>"), Ops: good}, "ask for the default"},
		{entry{Entity: user("CN=k,O=Shop"), Ops: good}, "common name"},
		{entry{Entity: user("team-*"), Ops: good}, "not a pattern"},
		{entry{Entity: []part{{Type: "client-id", Name: new(wiretest.ClientID)}}, Ops: good}, "leave it out"},
		{entry{Ops: good}, "needs a user"},
	}
	for version, validateOnly := range []bool{true, false} {
		req := &kmsg.AlterClientQuotasRequest{Version: int16(version), ValidateOnly: validateOnly}
		for _, test := range tests {
			req.Entries = append(req.Entries, test.entry)
		}
		if got := describe(other, false); got != "" {
			t.Fatalf("before any change there is %s", got)
		}
		results := wiretest.Ask[*kmsg.AlterClientQuotasResponse](c, req).Entries
		for i, test := range tests {
			got := results[i]
			if message := wire.OrEmpty(got.ErrorMessage); (got.ErrorCode == 0) != (test.refusal == "") || !strings.Contains(message, test.refusal) || len(got.Entity) != len(test.Entity) {
				t.Errorf("entry %d: got code %d and %q, want %q", i, got.ErrorCode, message, test.refusal)
			}
		}
	}

	anyUser := component{EntityType: "user", MatchType: kmsg.QuotasMatchTypeAny}
	wait.For(t, "the other broker", func() bool { return describe(other, false) != "" })
	for _, test := range []struct{ got, want string }{
		{describe(other, false), "c=,p1 u=,c=x,p1 u=a,p1r0.5"},
		{describe(other, true), ""},
		{describe(other, false, anyUser), "u=,c=x,p1 u=a,p1r0.5"},
		{describe(other, true, anyUser), "u=a,p1r0.5"},
		{describe(other, false, component{EntityType: "client-id", MatchType: kmsg.QuotasMatchTypeDefault}), "c=,p1"},
		{describe(other, true, anyUser, component{EntityType: "client-id", Match: new("x")}), "u=,c=x,p1"},
		{describe(other, false, component{EntityType: "user", Match: new("")}), ""},
		{describe(other, true, component{EntityType: "ip", MatchType: kmsg.QuotasMatchTypeAny}), ""},
		{describe(other, false, anyUser, anyUser), "INVALID_REQUEST"},
		{describe(other, false, component{EntityType: "user"}), "INVALID_REQUEST"},
		{describe(other, false, component{EntityType: "group"}), "UNSUPPORTED_VERSION"},
	} {
		if test.got != test.want {
			t.Errorf("described %q, want %q", test.got, test.want)
		}
	}
}

func TestQuotasNeedFeatureLevel2(t *testing.T) {
	t.Parallel()
	ports, err := node.Guard{}.Bind("127.0.0.1:0", "", "")
	must(t, err)
	n, err := node.Start(t.Context(), node.Config{ID: 1, Dir: t.TempDir(), MaxLevel: formats.Level1}, ports)
	must(t, err)
	t.Cleanup(func() { must(t, n.Halt()) })
	c := wiretest.Dial(t, n.Addr())
	got := wiretest.Ask[*kmsg.AlterClientQuotasResponse](c, setting(quota.Entity{User: "a"}, quota.Produce, 1)).Entries[0]
	if got.ErrorCode != kerr.UnsupportedVersion.Code || !strings.Contains(*got.ErrorMessage, "finish upgrading") || describe(c, false) != "" {
		t.Errorf("got %+v", got)
	}
}

func TestQuotasBindOpenConnections(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, HTTP: "127.0.0.1:0"})
	addrs, anonymous := cluster.Addrs(), quota.Entity{User: access.Anonymous}
	brokertest.CreateTopic(t, addrs, "t", 1, nil)
	admin, c := wiretest.Dial(t, addrs[0]), wiretest.Dial(t, addrs[0])
	producer := brokertest.Client(t, addrs, kgo.DefaultProduceTopic("t"), kgo.ProducerBatchCompression(kgo.NoCompression()))
	for range 3 {
		must(t, producer.ProduceSync(t.Context(), kgo.SliceRecord(make([]byte, 100_000))).FirstErr())
	}
	id := wiretest.Ask[*kmsg.MetadataResponse](admin, &kmsg.MetadataRequest{Version: 12}).Topics
	topicID := id[slices.IndexFunc(id, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == "t" })].TopicID

	session := int32(0)
	fetch := func(epoch int32) (batches int, throttled bool) {
		req := &kmsg.FetchRequest{Version: 12, MaxBytes: 1 << 20, SessionID: session, SessionEpoch: epoch}
		if epoch == 0 {
			req.Topics = []kmsg.FetchRequestTopic{{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{{CurrentLeaderEpoch: -1, PartitionMaxBytes: 1 << 20}}}}
		}
		resp := wiretest.Ask[*kmsg.FetchResponse](c, req)
		must(t, kerr.ErrorForCode(resp.ErrorCode))
		if session = resp.SessionID; len(resp.Topics) > 0 {
			batches = len(resp.Topics[0].Partitions[0].RecordBatches) / 100_000
		}
		return batches, resp.ThrottleMillis > 0
	}
	expect := func(what string, epoch int32, wantBatches int, wantThrottled bool) {
		t.Helper()
		if batches, throttled := fetch(epoch); batches != wantBatches || throttled != wantThrottled {
			t.Errorf("%s: got %d batches, throttled: %t", what, batches, throttled)
		}
	}
	wiretest.Ask[*kmsg.HeartbeatResponse](c, &kmsg.HeartbeatRequest{Group: "g"}) // which shortens its holds
	expect("without a quota", 0, 3, false)
	set(t, admin, anonymous, quota.Fetch, 100)
	expect("within the quota", 1, 1, true)
	expect("over the quota", 2, 0, true)
	if got := (webtest.Port{Addr: cluster.HTTPAddr()}).Scrape(t).Sum("throttled_seconds_total", "quota=consumer_byte_rate", "user=ANONYMOUS"); got < 2 {
		t.Errorf("the metric shows %v seconds", got)
	}

	// A queue's workers share that debt.
	wait.For(t, "the queue", func() bool {
		return wiretest.Ask[*kmsg.AlterShareGroupOffsetsResponse](admin, &kmsg.AlterShareGroupOffsetsRequest{GroupID: "q", Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{
			{Topic: "t", Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{}}},
		}}).ErrorCode == 0
	})
	epoch := int32(-1)
	take := func() (records int64, throttled bool) {
		epoch++
		resp := wiretest.Ask[*kmsg.ShareFetchResponse](c, &kmsg.ShareFetchRequest{
			Version: 1, GroupID: new("q"), MemberID: new("m"), ShareSessionEpoch: epoch, MaxBytes: 1 << 20, MaxRecords: 10, MaxWaitMillis: 500,
			Topics: []kmsg.ShareFetchRequestTopic{{TopicID: topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{}}}},
		})
		for _, topic := range resp.Topics {
			for _, span := range topic.Partitions[0].AcquiredRecords {
				records += span.LastOffset - span.FirstOffset + 1
			}
		}
		return records, resp.ThrottleMillis > 0
	}
	if records, throttled := take(); records > 0 || !throttled {
		t.Errorf("a worker over the quota got %d records, throttled: %t", records, throttled)
	}
	set(t, admin, anonymous, quota.Fetch, 0)
	expect("after the quota", 3, 3, false)
	set(t, admin, quota.Entity{User: quota.Default}, quota.Fetch, 1000)
	wait.For(t, "a record for the worker", func() bool {
		records, throttled := take()
		if records > 0 && (records != 1 || !throttled) {
			t.Errorf("a worker within the quota got %d records, throttled: %t", records, throttled)
		}
		return records > 0
	})
}

func TestQuotaFollowsTheLogin(t *testing.T) {
	t.Parallel()
	addrs := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, AdminPassword: brokertest.Password}).Addrs()
	brokertest.AddUser(t, addrs, "alice")
	login := func(user string) *wiretest.Conn {
		c := wiretest.Dial(t, addrs[0])
		must(t, c.Login(scram.Auth{User: user, Pass: brokertest.Password}.AsSha512Mechanism()))
		return c
	}
	admin, alice := login(access.Admin), login("alice")
	set(t, admin, quota.Entity{User: "alice"}, quota.Produce, 10)
	req := &kmsg.ProduceRequest{Version: 9, Acks: 1, Topics: []kmsg.ProduceRequestTopic{{Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: make([]byte, 1000)}}}}}
	if a, b := wiretest.Ask[*kmsg.ProduceResponse](alice, req).ThrottleMillis, wiretest.Ask[*kmsg.ProduceResponse](admin, req).ThrottleMillis; a == 0 || b > 0 {
		t.Errorf("the throttle time is %d for alice, and %d for admin", a, b)
	}
}
