package console_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/recordjson"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestActions(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	v := s.login(t, access.Admin)
	for _, part := range []struct {
		name string
		test func(*testing.T, site, visitor)
	}{
		{"search", testSearch}, {"download", testDownload}, {"topic changes", testTopicChanges}, {"queue settings", testQueueSettings},
		{"seek", testSeek}, {"successor", testSuccessor},
		{"redrive", testRedrive}, {"schedules", testSchedules}, {"listings", testListings}, {"rights", testRightsToAct},
	} {
		t.Run(part.name, func(t *testing.T) { part.test(t, s, v) })
	}
}

// searchAll takes the steps of a search as the page does, and calls between after each.
// It returns the matches as sorted PARTITION:OFFSET, and how many offsets it covered.
func searchAll(t *testing.T, v visitor, asked fields, between func()) (found []string, searched int) {
	t.Helper()
	for {
		step := ask[struct {
			Records        []struct{ Partition, Offset int }
			Next, Ends     json.RawMessage
			Left, Searched int
		}](t, v, "records", asked)
		for _, r := range step.Records {
			found = append(found, fmt.Sprint(r.Partition, ":", r.Offset))
		}
		if searched += step.Searched; step.Left == 0 {
			return slices.Sorted(slices.Values(found)), searched
		}
		if asked["next"] = step.Next; asked["until"] == nil {
			asked["until"] = step.Ends
		}
		between()
	}
}

// transact leaves a transaction open that has written a value to partition 0.
func (s site) transact(t *testing.T, id, topic, value string) *kgo.Client {
	t.Helper()
	cl := brokertest.Client(t, s.Addrs(), brokertest.As(access.Admin), kgo.TransactionalID(id), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	check(t, cl.BeginTransaction())
	check(t, cl.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	return cl
}

func testSearch(t *testing.T, s site, v visitor) {
	s.createTopic(t, "hay", 2)
	var records []*kgo.Record
	var every []string
	for i := range 240 {
		records = append(records, &kgo.Record{Partition: int32(i % 2), Key: fmt.Append(nil, "k", i), Value: bytes.Repeat([]byte("straw "), 200)})
		every = append(every, fmt.Sprint(i%2, ":", i/2))
	}
	slices.Sort(every)
	records[7].Value = append(records[7].Value, "a NÉEDLE"...) // past what a list shows
	records[200].Headers = []kgo.RecordHeader{{Key: "region", Value: []byte("eu")}}
	records[201].Headers = []kgo.RecordHeader{{Key: "region", Value: []byte("néedle")}}
	s.produce(t, "hay", records...)

	grow := func() { s.produce(t, "hay", kgo.StringRecord("straw")) }
	if found, searched := searchAll(t, v, fields{"topic": "hay", "from": "start", "search": fields{"text": "straw"}}, grow); !slices.Equal(found, every) || searched != 240 {
		t.Errorf("want each of the 240 records that were there at first, once; got %v in %d offsets", found, searched)
	}
	check(t, s.transact(t, "aborter", "hay", "néedle").EndTransaction(t.Context(), kgo.TryAbort))
	for _, c := range []struct {
		asked fields
		want  string
	}{
		{fields{"search": fields{"text": "néedle"}}, "1:100 1:3"},
		{fields{"search": fields{"text": "néedle"}, "from": "4"}, "1:100"},
		{fields{"search": fields{"key": "k2"}}, "0:1"},
		{fields{"search": fields{"headers": []string{"region"}}}, "0:100 1:100"},
		{fields{"search": fields{"headers": []string{"region"}}, "partition": 1}, "1:100"},
		{fields{"search": fields{"headers": []string{"region=eu"}}}, "0:100"},
		{fields{"search": fields{"headers": []string{"region=eu"}, "text": "néedle"}}, ""},
	} {
		if c.asked["topic"] = "hay"; c.asked["from"] == nil {
			c.asked["from"] = "start"
		}
		if found, _ := searchAll(t, v, c.asked, func() {}); strings.Join(found, " ") != c.want {
			t.Errorf("%v: found %v, want %s", c.asked, found, c.want)
		}
	}
	v.want(t, "records", fields{"topic": "hay", "from": "start", "search": fields{"headers": []string{"=x"}}}, 400, "NAME=VALUE")
	v.want(t, "records", fields{"topic": "hay", "from": "start", "search": fields{"text": strings.Repeat("x", 70_000)}}, 400, "65536 bytes")
	v.want(t, "records", fields{"topic": "hay", "from": "end", "search": fields{}}, 400, "goes forward")
}

func testDownload(t *testing.T, s site, v visitor) {
	s.createTopic(t, "files", 1)
	value := markup + strings.Repeat("\x00\xff\r\n", 100_000)
	s.produce(t, "files", &kgo.Record{Key: []byte("\xfe"), Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "h"}}}, &kgo.Record{Value: []byte{}})
	for query, want := range map[string]string{"id=0:0&part=value": value, "id=0:0&part=key": "\xfe", "id=0:1&part=value": ""} {
		resp, got := v.call(t, "download?topic=files&"+query, nil)
		if resp.StatusCode != 200 || got != want || resp.Header.Get("Content-Type") != "application/octet-stream" || resp.Header.Get("Content-Disposition") != "attachment" {
			t.Errorf("%s: got %d and %d bytes, with %v", query, resp.StatusCode, len(got), resp.Header)
		}
	}
	r, err := recordjson.NewDecoder(strings.NewReader(v.want(t, "download?topic=files&id=0:0&part=record", nil, 200))).Next()
	if err != nil || string(r.Key) != "\xfe" || string(r.Value) != value || len(r.Headers) != 1 || r.Headers[0].Value != nil {
		t.Errorf("the record came back with the key %q, %d bytes and %v (%v)", r.Key, len(r.Value), r.Headers, err)
	}
	for range 5 { // a refusal must not keep one of the places for downloads
		v.want(t, "download?topic=files&id=0:1&part=key", nil, 404, "key is null")
	}
	v.want(t, "download?topic=files&id=0:2&part=key", nil, 404, "no committed record")
	v.want(t, "download?topic=files&id=0:0", nil, 400, "key, value or record")
}

func testTopicChanges(t *testing.T, s site, v visitor) {
	s.createTopic(t, "edited", 1)
	const edit, show = "topic/setting?name=edited", "topic?name=edited"
	v.want(t, edit, fields{"setting": "retention.ms", "value": "-1"}, 200, "{}")
	v.await(t, show, nil, `"retention.ms","value":"-1"`)
	v.want(t, edit, fields{"setting": "retention.ms", "value": "5000000"}, 200, "deleted for good")
	v.want(t, edit, fields{"setting": "retention.ms", "value": nil}, 200, "deleted for good")
	v.want(t, edit, fields{"setting": "write.caching", "value": "true"}, 200, "power cut")
	v.want(t, show, nil, 200, `"retention.ms","value":"-1"`, `"write.caching","value":"false"`)
	v.want(t, edit, fields{"setting": "retention.ms", "value": nil, "confirmed": true}, 200, "{}")
	v.await(t, show, nil, `"retention.ms","value":"604800000","default":true`)
	v.want(t, edit, fields{"setting": "retention.ms", "value": "soon"}, 400, "retention.ms")
	v.want(t, edit, fields{"setting": "colour", "value": "red"}, 400, "colour")

	v.want(t, "topic/partitions?name=edited", fields{"partitions": 3}, 200)
	v.await(t, show, nil, `"partition":2`)
	for _, refused := range []int{2, 0, 1 << 30} {
		v.want(t, "topic/partitions?name=edited", fields{"partitions": refused}, 400, "partitions")
	}

	v.want(t, "topic/delete?name=edited", fields{"confirmation": "Edited"}, 400, "nothing was deleted")
	v.want(t, "topic/delete?name=edited", nil, http.StatusMethodNotAllowed)
	v.want(t, "topic/delete?name=edited", fields{"confirmation": "edited"}, 200)
	v.want(t, "topic/delete?name=edited", fields{"confirmation": "edited"}, 404)
}

func testQueueSettings(t *testing.T, _ site, v visitor) {
	const edit = "queue/setting?name=mail"
	bound := fields{"setting": "queue.bindings", "value": "order.*.eu, topic:audit match:any region=eu tier=%FF"}
	v.want(t, edit, bound, 200, "pass over")
	v.want(t, "queue/bindings?name=mail", nil, 200, "[]")
	bound["confirmed"] = true
	v.want(t, edit, bound, 200, "{}")
	v.await(t, "queue/bindings?name=mail", nil, `{"topic":"","key":"order.*.eu","headers":[],"any":false}`,
		`{"topic":"audit","key":"","headers":[["region","eu"],["tier",{"base64":"/w=="}]],"any":true}`)
	v.want(t, edit, fields{"setting": "queue.bindings", "value": "a b", "confirmed": true}, 400, "two patterns")

	v.want(t, edit, fields{"setting": "queue.dead.letter.topic", "value": "graves"}, 200, "{}")
	v.want(t, edit, fields{"setting": "queue.dead.letter.topic", "value": ""}, 200, "only counted")
	v.await(t, "queue/settings?name=mail", nil, `only counted.","value":"graves","source":"operator"`)
}

func topicID(t *testing.T, v visitor, topic string) string {
	t.Helper()
	return ask[struct{ TopicID string }](t, v, "held?topic="+topic, nil).TopicID
}

// move is a preview of partition 0.
func move(t *testing.T, v visitor, topic string, from, to any) []fields {
	t.Helper()
	return []fields{{"topic": topic, "topicId": topicID(t, v, topic), "from": from, "to": to}}
}

// recreate replaces a topic with an empty one, and waits until every broker knows.
func (s site) recreate(t *testing.T, topic string) {
	t.Helper()
	_, err := s.admin.DeleteTopic(t.Context(), topic)
	check(t, err)
	created, err := s.admin.CreateTopic(t.Context(), 1, -1, nil, topic)
	check(t, err)
	for id := range s.Addrs() {
		wait.For(t, "the new topic", func() bool {
			req := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
			resp, err := req.RequestWith(t.Context(), s.client.Broker(id+1))
			return err == nil && resp.Topics[0].TopicID == created.ID
		})
	}
}

// What was confirmed or begun for a topic does not apply to a later one of its name.
func testSuccessor(t *testing.T, s site, v visitor) {
	s.createTopic(t, "twice", 1)
	first := topicID(t, v, "twice")
	preview := ask[[]fields](t, v, "group/plan?name=late", fields{"to": "end", "topic": "twice"})
	s.recreate(t, "twice")
	wait.For(t, "the console to see the new topic", func() bool { return topicID(t, v, "twice") != first })
	v.want(t, "send", fields{"topic": "twice", "delay": "1d"}, 200)

	v.want(t, "group/seek?name=late", preview, 404, "created again")
	for _, c := range []struct {
		route string
		body  fields
	}{
		{"records", fields{"topic": "twice", "from": "start", "search": fields{"text": "x"}}},
		{"cancel", fields{"topic": "twice", "id": "0:0"}},
		{"topic/setting", fields{"setting": "retention.ms", "value": "5000000", "confirmed": true}},
		{"topic/partitions", fields{"partitions": 2}},
		{"topic/delete", fields{"confirmation": "twice"}},
	} {
		v.want(t, c.route+"?name=twice&topicId="+first, c.body, 404, "created again")
		v.want(t, c.route+"?name=twice&topicId="+topicID(t, v, "twice"), c.body, 200)
	}
}

func testSeek(t *testing.T, s site, v visitor) {
	s.createTopic(t, "replayed", 2)
	s.produce(t, "replayed", &kgo.Record{}, &kgo.Record{}, &kgo.Record{})
	s.commit(t, "movers", "replayed", 1)
	const plan, seek = "group/plan?name=movers", "group/seek?name=movers"
	v.want(t, plan, fields{"to": "1h", "partition": 0}, 200, `[{"topic":"replayed","partition":0,"from":1,"to":0,`)
	v.want(t, plan, fields{"to": "end"}, 200, `"partition":0,"from":1,"to":3`, `"partition":1,"from":null,"to":0`)
	v.want(t, "group?name=movers", nil, 200, `"committed":1`)

	s.produce(t, "replayed", &kgo.Record{}) // which the preview did not offer to skip
	v.want(t, seek, move(t, v, "replayed", 1, 3), 200)
	v.want(t, seek, move(t, v, "replayed", 1, 3), 200) // as after a lost answer
	v.want(t, seek, move(t, v, "replayed", 1, 0), 409, "changed since the preview")
	v.want(t, seek, move(t, v, "replayed", nil, 0), 409, "changed since the preview")
	v.want(t, "group?name=movers", nil, 200, `"committed":3,"end":4`)
	v.want(t, seek, move(t, v, "replayed", 3, "9007199254740993"), 200)
	v.want(t, "group?name=movers", nil, 200, `"committed":"9007199254740993"`)

	v.want(t, plan, fields{"to": "9", "partition": 0}, 400, "runs from 0 to 4")
	v.want(t, plan, fields{"to": "soon"}, 400, "where to move")
	v.want(t, plan, fields{"to": "end", "topic": "absent"}, 404)
	v.want(t, "group/plan?name=absent", fields{"to": "end"}, 404, "no offsets")
	v.want(t, seek, []fields{}, 400)
	v.want(t, seek, []fields{{"topic": "replayed"}}, 400, "not an offset")

	member := brokertest.Client(t, s.Addrs(), brokertest.As(access.Admin), kgo.ConsumerGroup("busy"), kgo.ConsumeTopics("replayed"), kgo.DisableAutoCommit())
	check(t, member.PollRecords(t.Context(), 1).Err())
	v.want(t, "group/seek?name=busy", move(t, v, "replayed", nil, 0), 409, "members")
}

func testRedrive(t *testing.T, s site, v visitor) {
	s.createTopic(t, "jobs", 1)
	var jobs []*kgo.Record
	for range 53 {
		jobs = append(jobs, kgo.StringRecord("poison"))
	}
	s.produce(t, "jobs", jobs...)
	s.rejectAll(t, "mailers", "jobs", 53)
	const list, send = "queue/letters?name=mailers", "queue/redrive?name=mailers"
	type page struct {
		Letters []struct{ ID, State, Error string }
		Next    string
	}
	first := ask[page](t, v, list, nil)
	if rest := ask[page](t, v, list+"&after="+first.Next, nil); len(first.Letters) != 50 || len(rest.Letters) != 3 || rest.Next != "" {
		t.Fatalf("the pages are %+v and %+v", first, rest)
	}
	one := fields{"letter": first.Letters[0].ID}
	toList := slices.Concat(brokertest.Allow(access.Group, "mailers", access.DescribeConfigs), brokertest.Allow(access.Topic, "dead", access.Read),
		brokertest.Allow(access.Group, "redrive.mailers", access.Describe), brokertest.Allow(access.Topic, "jobs", access.Describe))
	for i := range toList {
		brokertest.AddUser(t, s.Addrs(), fmt.Sprint("no-lister-", i), toList[:i], toList[i+1:])
		if lister := s.login(t, fmt.Sprint("no-lister-", i)); toList[i].Name == "jobs" {
			lister.want(t, list, nil, 200, "TOPIC_AUTHORIZATION_FAILED", `"state":"unknown"`)
		} else {
			lister.want(t, list, nil, 403)
		}
	}
	brokertest.AddUser(t, s.Addrs(), "lister", toList)
	s.login(t, "lister").want(t, list, nil, 200, "outstanding")
	noWriter := s.userWithout(t, "no-writer", brokertest.Allow(access.Topic, "jobs", access.Write)[0])
	noWriter.want(t, list, nil, 200, "outstanding")
	noWriter.want(t, send, one, 403)
	noWriter.want(t, send, fields{"all": true}, 403)
	visit(t, s.url).want(t, send, one, 401)
	v.want(t, send, fields{}, 400, "one letter or all")
	v.want(t, send, fields{"letter": "0:99"}, 404, "no dead letter")

	v.want(t, send, one, 200, `"sent":1,`)
	v.want(t, send, one, 200, `"sent":0,`)
	if got := ask[page](t, v, list+"&all=1", nil).Letters; got[0].State != "redriven" || got[1].State != "outstanding" {
		t.Errorf("after one was sent back the letters are %+v", got)
	}
	v.want(t, send, fields{"all": true}, 200, `"sent":52,`)
	v.want(t, list, nil, 200, `{"letters":[]}`)
	v.await(t, "queue?name=mailers", nil, `"waiting":53,`)
	v.want(t, "queue/letters?name=absent", nil, 404, "no dead-letter topic")
}

func (s site) schedule(t *testing.T, schedules ...producer.Schedule) {
	t.Helper()
	as := &credentials.Credentials{User: access.Admin, Password: func() string { return brokertest.Password }}
	p, err := producer.New(t.Context(), producer.Config{Brokers: s.Addrs(), Credentials: as})
	check(t, err)
	defer p.Close()
	for _, schedule := range schedules {
		check(t, p.Schedule(t.Context(), schedule))
	}
}

func testSchedules(t *testing.T, s site, v visitor) {
	s.createTopic(t, "reports", 1)
	s.createTopic(t, "sweeps", 1)
	s.schedule(t, producer.Schedule{Name: "nightly", Cron: "30 2 * * *", Zone: "Europe/Berlin", Message: producer.Message{Topic: "reports"}},
		producer.Schedule{Name: "hourly", Every: time.Hour, Message: producer.Message{Topic: "sweeps"}})
	nightly, hourly := `{"topic":"reports","schedule":{"name":"nightly","cron":"30 2 * * *","zone":"Europe/Berlin"`, `"name":"hourly","everyMs":3600000`
	v.want(t, "schedules", nil, 200, nightly, hourly)
	brokertest.AddUser(t, s.Addrs(), "no-sweeper", brokertest.Allow(access.Topic, "reports", access.Read), brokertest.Allow(access.Topic, "sweeps", access.Describe))
	got := s.login(t, "no-sweeper").want(t, "schedules", nil, 200, nightly)
	if strings.Contains(got, "sweeps") {
		t.Errorf("a user who may not read a topic sees its schedules: %s", got)
	}
}

func testListings(t *testing.T, s site, v visitor) {
	s.createTopic(t, "ledger", 1)
	payer := s.transact(t, "payer", "ledger", "x")
	if got := v.want(t, "transactions", nil, 200, `"id":"payer","state":"Ongoing"`, `"topics":[{"topic":"ledger","partitions":[0]}]`); strings.Contains(got, "aborter") {
		t.Errorf("a transaction that has ended is listed: %s", got)
	}
	brokertest.AddUser(t, s.Addrs(), "clerk", brokertest.Allow(access.Topic, "ledg*", access.Read))
	if got := s.login(t, "clerk").want(t, "transactions", nil, 200); got != "[]" {
		t.Errorf("a user who may describe no transactional id sees %s", got)
	}
	check(t, payer.EndTransaction(t.Context(), kgo.TryCommit))

	as := &credentials.Credentials{User: access.Admin, Password: func() string { return brokertest.Password }}
	shop, err := producer.NewTransactional(t.Context(), producer.TransactionConfig{
		Config: producer.Config{Brokers: s.Addrs(), Credentials: as, Topic: "ledger"}, TransactionalID: "shop", TwoPhase: true,
	})
	check(t, err)
	defer shop.Close()
	check(t, shop.Complete(t.Context(), ""))
	token, err := shop.Prepare(t.Context(), func(tx *producer.Transaction) error { return tx.Send(producer.Message{}) })
	check(t, err)
	v.want(t, "transactions", nil, 200, `"id":"shop","state":"Prepared"`, `"partitions":[0]}],"token":"`+token+`"`)
	check(t, shop.Complete(t.Context(), token))

	v.await(t, "users", nil, `{"name":"clerk","mechanisms":["SCRAM-`, `"user":"clerk","operation":"read","resource":"topic","name":"ledg","prefix":true`)
	check(t, admin.Wrap(s.client).SetQuotas(t.Context(), admin.QuotaEntity{User: "clerk"}, admin.Rates{admin.ConsumeRate: 5e6}))
	v.await(t, "quotas", nil, `[{"user":"clerk","quotas":{"consumer_byte_rate":5000000}}]`)
}

// Each request is refused to a user who has every right but one, and served to a user who has little more than that one.
func testRightsToAct(t *testing.T, s site, v visitor) {
	const name = "guarded"
	s.createTopic(t, name, 1)
	s.produce(t, name, kgo.StringRecord("x"))
	s.commit(t, name, name, 0)
	onTopic := func(op access.Operation) []access.ACL { return brokertest.Allow(access.Topic, name, op) }
	onGroup := func(op access.Operation) []access.ACL { return brokertest.Allow(access.Group, name, op) }
	onCluster := func(op access.Operation) []access.ACL {
		return brokertest.Allow(access.Cluster, access.ClusterName, op)
	}
	for i, c := range []struct {
		route       string
		body        any
		needs, also []access.ACL
	}{
		{"records", fields{"topic": name, "from": "start", "search": fields{"text": "x"}}, onTopic(access.Read), nil},
		{"download?topic=guarded&id=0:0&part=value", nil, onTopic(access.Read), nil},
		{"topic/setting?name=guarded", fields{"setting": "retention.ms", "value": "-1"}, onTopic(access.AlterConfigs), nil},
		{"topic/setting?name=guarded", fields{"setting": "retention.ms", "confirmed": true}, onTopic(access.AlterConfigs), nil},
		{"topic/partitions?name=guarded", fields{"partitions": 2}, onTopic(access.Alter), nil},
		{"group/plan?name=guarded", fields{"to": "end"}, onGroup(access.Describe), onTopic(access.Describe)},
		{"group/seek?name=guarded", move(t, v, name, 0, 1), onGroup(access.Read), onTopic(access.Read)},
		{"group/seek?name=guarded", move(t, v, name, 1, 0), onTopic(access.Read), onGroup(access.Read)},
		{"queue/settings?name=guarded", nil, onGroup(access.DescribeConfigs), nil},
		{"queue/bindings?name=guarded", nil, onGroup(access.DescribeConfigs), nil},
		{"queue/setting?name=guarded", fields{"setting": "queue.order", "value": "key"}, onGroup(access.AlterConfigs), nil},
		{"users", nil, onCluster(access.Describe), nil},
		{"quotas", nil, onCluster(access.DescribeConfigs), nil},
		{"topic/delete?name=guarded", fields{"confirmation": name}, onTopic(access.Delete), nil},
	} {
		visit(t, s.url).want(t, c.route, c.body, 401)
		if resp, answer := v.call(t, c.route, c.body, func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "same-site") }); resp.StatusCode != 403 {
			t.Errorf("%s from another port's page: got %d %s", c.route, resp.StatusCode, answer)
		}
		s.userWithout(t, fmt.Sprint("lacks-", i), c.needs[0]).want(t, c.route, c.body, 403)
		brokertest.AddUser(t, s.Addrs(), fmt.Sprint("has-", i), c.needs, c.also)
		s.login(t, fmt.Sprint("has-", i)).want(t, c.route, c.body, 200)
	}
}

func (s site) userWithout(t *testing.T, user string, denied access.ACL) visitor {
	t.Helper()
	denied.Deny = true
	brokertest.AddUser(t, s.Addrs(), user, []access.ACL{denied}, brokertest.Allow(access.Topic, "*", access.All),
		brokertest.Allow(access.Group, "*", access.All), brokertest.Allow(access.Cluster, access.ClusterName, access.All))
	return s.login(t, user)
}
