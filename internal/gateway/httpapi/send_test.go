package httpapi_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/gateway/httpapi"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

func TestRecordsArriveExactly(t *testing.T) {
	s := startSite(t, broker.ClusterConfig{})
	s.want("POST topics/new?key=%ff&header=a=b=c&header=empty:&partition=0&routing_key=x.y", "\x89PNG\r\n\x00", 200, `"offset":0`)
	s.want("POST topics/new?partition=0", "", 200, `"offset":1`)
	s.want("POST topics/new/records", `[{"value":null,"key":"","partition":0,"time":"2026-01-31T10:00:00+01:00","headers":{"h":null}}]`, 200)
	s.want("GET topics/new/records", "", 200,
		`"key":{"base64":"/w=="},"value":{"base64":"iVBORw0KAA=="},"headers":[{"key":"a","value":"b=c"},{"key":"empty","value":""},{"key":"x-routing-key","value":"x.y"}]`,
		`"key":null,"value":"","headers":[]`,
		`"time":"2026-01-31T09:00:00.000Z","key":"","value":null,"headers":[{"key":"h","value":null}]`)

	t.Log("a key goes where the SDK puts it")
	s.createTopic("keys", 7)
	p, err := producer.New(t.Context(), producer.Config{Brokers: s.addrs})
	check(t, err)
	defer p.Close()
	for i, r := range ask[struct{ Results []record }](s.visitor, "POST topics/keys/records", lines("k", 10)).Results {
		sent, err := p.Send(t.Context(), producer.Message{Topic: "keys", Key: fmt.Appendf(nil, "k%d", i)})
		check(t, err)
		equal(t, "partition", r.Partition, sent.Partition)
	}

	t.Log("a delayed record is held, and one that is due comes")
	s.createTopic("later", 1)
	s.want("POST topics/later?delay=7d", "held", 200, `"delayed":true`)
	s.want("POST topics/later/records", `{"value":"now"} {"value":"soon","delay":"20ms"} {"value":"past","at":"2020-01-01T00:00:00Z"}`, 200)
	s.await("GET topics/later/records", "", 200, `"soon"`, `"past"`)
	equal(t, "records", len(s.readAll("later", "")), 3)

	t.Log("a record replaces the pending one with its id, whatever their keys")
	for i := range 4 {
		s.want(fmt.Sprint("POST topics/keys?delay=1h&key=a&delay_id=order-", i), "old", 200)
		s.want("POST topics/keys/records", fmt.Sprintf(`{"key":"k%d","value":"new","delay":"2h","delay_id":"order-%[1]d"}`, i), 200)
		pending, err := p.Lookup(t.Context(), "keys", fmt.Sprint("order-", i))
		check(t, err)
		equal(t, "the pending key", string(pending.Key), fmt.Sprint("k", i))
	}
	s.want("GET openapi.yaml", "", 200, string(httpapi.OpenAPI))
}

func TestBadRequestsNameTheirCauseAndStoreNothing(t *testing.T) {
	s := startSite(t, broker.ClusterConfig{})
	s.createTopic("t", 1, "max.message.bytes", "2000")
	for _, c := range []struct {
		route, body string
		status      int
		cause       string
	}{
		{"POST topics/t?dealy=5s", "v", 400, `no parameter \"dealy\"`},
		{"POST topics/t?delay=5", "v", 400, "delay: expected a duration"},
		{"POST topics/t?delay=5s&at=2030-01-01T00:00:00Z", "v", 400, "both delay and at"},
		{"POST topics/t?delay_id=a", "v", 400, "needs delay or at"},
		{"POST topics/t?key=a&key=b", "v", 400, "twice"},
		{"POST topics/t?partition=1", "v", 400, "has 1 partitions"},
		{"POST topics/t?header=x-delay=5000", "v", 400, "x-delay"},
		{"POST topics/a%20b", "v", 400, "topic"},
		{"POST topics/t/records", "", 400, "no record"},
		{"POST topics/t/records", `{"value":"ok"} {"value":{"a":1}}`, 400, "record 2"},
		{"POST topics/t/records", `{"value":"v","delay":5}`, 400, "expected a string"},
		{"POST topics/t", strings.Repeat("v", 3000), 413, `"stored":"no"`},
		{"POST topics/t/records", strings.Repeat(`{"value":""}`, 10_001), 413, "10000 records"},
		{"PUT topics/t", "", 405, "only POST"},
		{"GET nothing", "", 404, "openapi.yaml"},
		{"GET topics/missing/records", "", 404, "does not exist"},
		{"GET topics/t/records?from=1", "", 416, "past the end of partition 0"},
		{"GET topics/t/records?from=soon", "", 400, "from: expected"},
		{"GET topics/t/records?cursor=7", "", 400, "not a cursor"},
		{"GET topics/t/records?cursor=AAAAAAAA.0-1", "", 410, "another topic"},
		{"GET topics/t/records?wait=1h", "", 400, "up to 30s"},
		{"GET topics/t/follow?bind=a.b*", "", 400, "bind: "},
		{"POST queues/q/take", "", 400, "?topic="},
		{"POST queues/q/take?topic=missing", "", 404, "does not exist"},
		{"POST queues/q/ack", `{"receipt":"1.a.1"}`, 400, "receipts"},
		{"POST queues/q/ack?receipt=x", "", 400, "not a receipt"},
		{"POST queues/q/ack?receipt=1.a.1", "", 409, "not locked"},
		{"POST queues/q/ack?receipt=9.a.1", "", 503, "broker 9"},
	} {
		s.want(c.route, c.body, c.status, c.cause)
	}
	s.with("Content-Encoding", "gzip").want("POST topics/t", "v", 415)
	equal(t, "records", s.readAll("t", ""), nil)

	t.Log("many small records fit a topic that takes only small batches, up to one that is too large")
	body := lines("a", 300) + `{"value":"` + strings.Repeat("v", 3000) + `","partition":0}` + lines("b", 1)
	for range 2 {
		s.with("Idempotency-Key", "k").want("POST topics/t/records", body, 413, `"offset":299},{"partition":0,"stored":"no"},{"partition":0,"stored":"no"}]`)
	}
	wantEachOnce(t, s.readAll("t", ""), 300)
}

func TestAnIdempotencyKeyHoldsAcrossBrokersAndRestarts(t *testing.T) {
	f := startFarm(t, 3, node.Config{})
	brokertest.CreateTopic(t, f.addrs(), "t", 3, nil)
	body := lines("k", 20) + `{"value":"no key"}`
	send := func(through int) string {
		return f.members[through].with("Idempotency-Key", "order-7").want("POST topics/t/records", body, 200).text
	}
	first := send(0)
	equal(t, "through another broker", send(1), first)
	f.halt(0)
	equal(t, "after a failover", send(2), first)
	f.restart(0)
	f.halt(1)
	equal(t, "after a restart", send(0), first)

	v := f.members[2].visitor
	v.with("Idempotency-Key", "one").want("POST topics/t", "a", 200)
	v.with("Idempotency-Key", "one").want("POST topics/t", "b", 422, "other records", `"stored":"no"`)
	v.with("Idempotency-Key", "two").want("POST topics/t", "a", 200)
	wantEachOnce(t, v.readAll("t", ""), 23)
}

func TestARefusedRequestDoesNotUseUpItsKey(t *testing.T) {
	s := startSite(t, broker.ClusterConfig{})
	s.createTopic("t", 1, "cleanup.policy", "compact")
	keyed := s.with("Idempotency-Key", "k")
	keyed.want("POST topics/t", "v", 400, "key", `"stored":"no"`)
	keyed.want("POST topics/t?key=k", "v", 200, `"offset":0`)
	check(t, s.client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Key: []byte("other")}).FirstErr())
	keyed.want("POST topics/t?key=k", "v", 200, `"offset":0`)
}

func TestKeysWithOneProducerIDAreNotTakenForARepeat(t *testing.T) {
	s := startSite(t, broker.ClusterConfig{})
	s.createTopic("t", 1)
	s.with("Idempotency-Key", "order-506143").want("POST topics/t", "paid", 200)
	s.with("Idempotency-Key", "order-1155514").want("POST topics/t", "paid", 422, `"stored":"no"`)
}

func TestAnIdempotencyKeyNeedsTheUpgradeFinished(t *testing.T) {
	v := startFarm(t, 1, node.Config{MaxLevel: formats.Level1}).members[0]
	v.with("Idempotency-Key", "k").want("POST topics/t", "v", 501, "finish upgrading")
	v.want("POST queues/q/ack?receipt=1.a.1", "", 501, "finish upgrading")
	v.want("POST topics/t", "v", 200)
}
