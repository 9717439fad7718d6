package console_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestRoutes(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	admin := s.login(t, access.Admin)
	for _, part := range []struct {
		name string
		test func(*testing.T, site, visitor)
	}{
		{"cluster", testCluster}, {"topics", testTopics}, {"send", testSend}, {"groups", testGroups}, {"queues", testQueues}, {"delays", testDelays},
		{"paging", testPaging}, {"live", testLive}, {"transactions", testTransactions}, {"excerpts", testExcerpts}, {"budget", testBudget},
		{"guards", testGuards}, {"rights", testRights}, {"sessions", testSessions}, // late, so that there is much to keep from a user
		{"addresses", testAddresses}, {"deleted user", testDeletedUser}, {"outage", testOutage},
	} {
		t.Run(part.name, func(t *testing.T) { part.test(t, s, admin) })
	}
}

func testCluster(t *testing.T, s site, v visitor) {
	if got := v.want(t, "cluster", nil, 200, s.Addrs()...); strings.Count(got, `"up":true`) != 3 {
		t.Errorf("three brokers are up, but got %s", got)
	}
	counted := func() (records, produces int) {
		type counters struct {
			RecordsIn int
			Produce   []int
		}
		for _, b := range ask[struct{ Brokers []counters }](t, v, "traffic", nil).Brokers {
			records += b.RecordsIn
			for _, n := range b.Produce {
				produces += n
			}
		}
		return records, produces
	}
	s.createTopic(t, "counted", 3)
	records, produces := counted()
	s.produce(t, "counted", &kgo.Record{Partition: 0}, &kgo.Record{Partition: 1}, &kgo.Record{Partition: 2})
	wait.For(t, "the counters of all brokers", func() bool {
		r, p := counted()
		return r >= records+3 && p > produces
	})
}

func testTopics(t *testing.T, s site, v visitor) {
	made := fields{"name": "made", "partitions": 2, "settings": fields{"retention.ms": "5000000"}}
	v.want(t, "topics", made, 200)
	s.produce(t, "made", &kgo.Record{}, &kgo.Record{}, &kgo.Record{Partition: 1})
	v.want(t, "topic?name=made", nil, 200, `{"name":"retention.ms","value":"5000000","default":false,"source":"topic"}`, `"start":0,"end":2`, `"start":0,"end":1`)
	v.await(t, "topics", nil, `"made","internal":false,"partitions":2,"replicas":3,"leaderless":0,"underReplicated":0,"offsets":3`)

	v.want(t, "topics", made, 409, "already exists")
	v.want(t, "topics", fields{"name": markup, "partitions": 1}, 400, "ASCII letters")
	v.want(t, "topics", fields{"name": "odd", "partitions": 1, "settings": fields{"colour": "red"}}, 400, "colour")
	v.want(t, "topics", fields{"name": "odd", "partitons": 1}, 400, "partitons")
	v.want(t, "topic?name=", nil, 400, "empty")
	v.want(t, "topic?name=absent", nil, 404, "does not exist")

	// Asking a broker for a staging topic's metadata would create it.
	v.want(t, "topic?name=__delay.made", nil, 404)
	v.want(t, "record?topic=__delay.made&id=0:0", nil, 404)
	v.want(t, "pending?topic=made", nil, 200, `"records":[]`)
	if listed := v.want(t, "topics", nil, 200); strings.Contains(listed, "__delay.made") || strings.Contains(listed, "absent") {
		t.Errorf("looking created a topic: %s", listed)
	}
}

func testSend(t *testing.T, s site, v visitor) {
	s.createTopic(t, "sent", 2)
	v.want(t, "send", fields{"topic": "sent", "partition": 1, "key": "k", "value": "é", "headers": []fields{{"key": "h", "value": "1"}}}, 200, `"offset":0`, `"partition":1`)
	v.want(t, "send", fields{"topic": "sent", "partition": 1, "key": ""}, 200, `"offset":1`)
	reader := brokertest.Client(t, s.Addrs(), brokertest.As(access.Admin), kgo.ConsumeTopics("sent"))
	var got []*kgo.Record
	for len(got) < 2 {
		fetches := reader.PollFetches(t.Context())
		check(t, fetches.Err())
		got = append(got, fetches.Records()...)
	}
	if r := got[0]; fmt.Sprintf("%s %s %s", r.Key, r.Value, r.Headers) != "k é [{h 1}]" {
		t.Errorf("the first record is %+v", r)
	}
	if r := got[1]; r.Key == nil || r.Value != nil {
		t.Errorf("got key %#v and value %#v, want empty and null", r.Key, r.Value)
	}

	v.want(t, "send", fields{"topic": "sent", "partition": 2}, 400, "no partition 2")
	v.want(t, "send", fields{"topic": "sent", "delay": "soon"}, 400, "delay: expected a duration")
	v.want(t, "send", fields{"topic": "sent", "value": strings.Repeat("x", 3<<19)}, 400, "not written", "max.message.bytes")
	v.want(t, "send", fields{"topic": "sent", "headers": []fields{{"key": "x-delay", "value": "5000"}}}, 400, "header")
	v.want(t, "send", fields{"topic": "sent", "value": strings.Repeat("x", 2<<20)}, 413, "2 MiB")
	v.want(t, "send", fields{"topic": "nowhere"}, 404)
}

func testGroups(t *testing.T, s site, v visitor) {
	s.createTopic(t, "lagging", 1)
	s.produce(t, "lagging", &kgo.Record{}, &kgo.Record{}, &kgo.Record{})
	s.commit(t, "slow/\xff", "lagging", 1)
	s.commit(t, "far", "lagging", 1<<53+1)
	v.want(t, "groups", nil, 200, `{"name":{"base64":"c2xvdy//"},"state":"Empty","members":0,"lag":2}`)
	v.want(t, "group?name=slow%2f%ff", nil, 200, `"committed":1,"end":3,"lag":2`)
	v.want(t, "group?name=far", nil, 200, `"committed":"9007199254740993"`)
	v.want(t, "group?name=absent", nil, 404)
	v.want(t, "group", nil, 400)
	v.want(t, "records", fields{"topic": "__consumer_offsets", "from": "end"}, 400, "the cluster's own")
}

func testQueues(t *testing.T, s site, v visitor) {
	s.createTopic(t, "jobs", 1)
	s.produce(t, "jobs", kgo.StringRecord("poison"))
	v.want(t, "records", fields{"topic": "dead", "from": "end", "mayBeMissing": true}, 200, `"records":[]`)
	s.rejectAll(t, "mailers", "jobs", 1)
	v.await(t, "queues", nil, `"queue":"mailers"`, `"dead":1`)
	v.want(t, "queue?name=mailers", nil, 200, `"queue.dead.letter.topic":"dead"`, `"topic":"jobs"`)
	if got := values(ask[page](t, v, "records", fields{"topic": "dead", "from": "end"})); got != "poison" {
		t.Errorf("the dead letters are %q", got)
	}
	v.want(t, "queue?name=absent", nil, 404)
}

func testDelays(t *testing.T, s site, v visitor) {
	s.createTopic(t, "later", 1)
	v.want(t, "cancel", fields{"topic": "later", "id": "0:0"}, 409)
	v.want(t, "send", fields{"topic": "later", "key": "first", "value": "v", "delay": "1d"}, 200, `"delayed":true`)
	var more []*kgo.Record
	for range 50 {
		more = append(more, &kgo.Record{Headers: []kgo.RecordHeader{{Key: "x-delay", Value: []byte("999999999")}}})
	}
	s.produce(t, "__delay.later", more...)
	v.await(t, "delays", nil, `{"topic":"later","counts":{"partition":0,"pending":51,`)
	type page struct {
		Records []struct{ ID, Key any }
		Next    string
	}
	first := ask[page](t, v, "pending?topic=later", nil)
	second := ask[page](t, v, "pending?topic=later&after="+first.Next, nil)
	if len(first.Records) != 50 || first.Records[0].Key != "first" || len(second.Records) != 1 || second.Records[0].ID != "0:50" {
		t.Errorf("the pages are %+v and %+v", first, second)
	}
	v.want(t, "cancel", fields{"topic": "later", "id": "0:0"}, 200)
	if got := v.want(t, "pending?topic=later", nil, 200, `"pending":50`, `"cancelled":1`); strings.Contains(got, "first") {
		t.Errorf("the cancelled record is still listed: %s", got)
	}
	v.want(t, "cancel", fields{"topic": "later", "id": "0:9999"}, 409, "never pending")
	v.want(t, "cancel", fields{"topic": "later", "id": "x"}, 400, "PARTITION:OFFSET")

	v.want(t, "topics", fields{"name": "slow", "partitions": 2, "settings": fields{"delay.ms": "3600000"}}, 200)
	s.produce(t, "slow", &kgo.Record{}, &kgo.Record{}, &kgo.Record{Partition: 1})
	v.await(t, "held?topic=slow", nil, `"held":3,`)
	v.await(t, "delays", nil, `"topic":"slow"`, `"held":3`)
	v.want(t, "topic?name=slow", nil, 200, `"start":0,"end":0`)
	v.want(t, "download?topic=slow&id=0:0&part=record", nil, 404, "no committed record")
	v.want(t, "records", fields{"topic": "slow", "from": "start", "search": fields{}}, 200, `"records":[]`)
	v.want(t, "held?topic=sent", nil, 200, `"held":0,`)
	v.want(t, "held?topic=absent", nil, 404)
}
