package console_test

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/gateway/console"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/quota"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

type excerpt struct {
	Base64 []byte
	Size   int
}

type record struct {
	Partition   int32
	Offset      int64
	Key, Value  *excerpt
	Headers     []json.RawMessage
	HeaderCount int
}

type page struct {
	Records    []record
	Next, Ends json.RawMessage
	Left       int
}

func values(p page) string {
	var all []string
	for _, r := range p.Records {
		all = append(all, string(r.Value.Base64))
	}
	return strings.Join(all, " ")
}

// readAll follows the pages to their end.
func readAll(t *testing.T, v visitor, query fields) (all page) {
	t.Helper()
	for {
		p := ask[page](t, v, "records", query)
		if all.Records = append(all.Records, p.Records...); len(p.Records) > 50 {
			t.Fatalf("a page has %d records", len(p.Records))
		}
		if query["next"] = p.Next; p.Next == nil {
			return all
		}
	}
}

func testPaging(t *testing.T, s site, v visitor) {
	const count, partitions = 300, 4
	random, epoch := rand.New(rand.NewPCG(1, 2)), time.Now().Add(-time.Hour).Truncate(time.Second)
	var timely, jumbled []*kgo.Record
	var numbers []string
	for i := range count {
		numbers = append(numbers, strconv.Itoa(i))
		// Most go to the last partition, and none to the first.
		r := kgo.Record{Partition: min(1+random.Int32N(8), partitions-1), Value: []byte(numbers[i]), Key: make([]byte, 4000)}
		a, b := r, r
		a.Timestamp, b.Timestamp = epoch.Add(time.Duration(i)*time.Second), epoch.Add(time.Duration(random.IntN(20))*time.Second)
		timely, jumbled = append(timely, &a), append(jumbled, &b)
	}
	for topic, records := range map[string][]*kgo.Record{"timely": timely, "jumbled": jumbled} {
		s.createTopic(t, topic, partitions)
		for part := range slices.Chunk(records, 70) {
			s.produce(t, topic, part...)
		}
	}

	backward := slices.Clone(numbers)
	slices.Reverse(backward)
	for from, want := range map[string][]string{
		"start": numbers, "end": backward, epoch.Add(123 * time.Second).Format(time.RFC3339): numbers[123:], "9007199254740993": nil,
	} {
		if got := values(readAll(t, v, fields{"topic": "timely", "from": from})); got != strings.Join(want, " ") {
			t.Errorf("from %s: got %s", from, got)
		}
	}
	if p := ask[page](t, v, "records", fields{"topic": "timely", "partition": 3, "from": "17"}); len(p.Records) != 50 || p.Records[0].Offset != 17 || p.Records[49].Offset != 66 {
		t.Errorf("from offset 17 of one partition: got %s", values(p))
	}

	// Whatever the timestamps, each record comes once, and in its partition's order.
	for _, from := range []string{"start", "end"} {
		got := readAll(t, v, fields{"topic": "jumbled", "from": from}).Records
		if from == "end" {
			slices.Reverse(got)
		}
		var next [partitions]int64
		for _, r := range got {
			if r.Offset != next[r.Partition] {
				t.Fatalf("from the %s: offset %d of partition %d came in place of %d", from, r.Offset, r.Partition, next[r.Partition])
			}
			next[r.Partition]++
		}
		if len(got) != count {
			t.Errorf("from the %s: got %d records of %d", from, len(got), count)
		}
	}
	v.want(t, "records", fields{"topic": "timely", "from": "yesterday"}, 400, "where to start")
	v.want(t, "records", fields{"topic": "timely", "from": "end", "partition": -1}, 400, "no partition -1")
}

func testLive(t *testing.T, s site, v visitor) {
	s.createTopic(t, "live", 2)
	s.produce(t, "live", kgo.StringRecord("old"))
	var last page
	newer := func() string {
		last = ask[page](t, v, "records", fields{"topic": "live", "from": "end", "since": last.Ends})
		return values(last)
	}
	if first, second := newer(), newer(); first != "old" || second != "" {
		t.Errorf("got %q, and then %q", first, second)
	}
	s.produce(t, "live", &kgo.Record{Partition: 1, Value: []byte("new")})
	if got := newer(); got != "new" {
		t.Errorf("got %q", got)
	}
	var burst []*kgo.Record
	for i := range 80 {
		burst = append(burst, kgo.StringRecord(strconv.Itoa(i)))
	}
	s.produce(t, "live", burst...)
	if got := newer(); !strings.HasPrefix(got, "79 78 ") || !strings.HasSuffix(got, " 30") || last.Left != 30 {
		t.Errorf("of a burst of 80, got %q and %d passed over", got, last.Left)
	}
}

func testTransactions(t *testing.T, s site, v visitor) {
	s.createTopic(t, "txn", 1)
	writer := brokertest.Client(t, s.Addrs(), brokertest.As(access.Admin), kgo.TransactionalID("txn"), kgo.DefaultProduceTopic("txn"), kgo.ProducerLinger(0))
	write := func(value string, count int) {
		check(t, writer.BeginTransaction())
		for range count {
			writer.Produce(t.Context(), kgo.StringRecord(value), nil)
		}
		check(t, writer.Flush(t.Context()))
	}
	write("first", 1)
	check(t, writer.EndTransaction(t.Context(), kgo.TryCommit))
	write("aborted", 300)
	check(t, writer.EndTransaction(t.Context(), kgo.TryAbort))
	write("second", 1)
	check(t, writer.EndTransaction(t.Context(), kgo.TryCommit))
	write("open", 1)
	for from, want := range map[string]string{"start": "first second", "end": "second first", "100": "second"} {
		if got := values(readAll(t, v, fields{"topic": "txn", "from": from})); got != want {
			t.Errorf("from %s: got %q, want %q", from, got, want)
		}
	}
	for _, id := range []string{"0:1", "0:2", "0:305", "0:9999"} { // a marker, aborted, open, past the end
		v.want(t, "record?topic=txn&id="+id, nil, 404, "no committed record")
	}

	ends := ask[page](t, v, "records", fields{"topic": "txn", "from": "end"}).Ends
	check(t, writer.EndTransaction(t.Context(), kgo.TryCommit))
	wait.For(t, "the tail to show what has committed", func() bool {
		return values(ask[page](t, v, "records", fields{"topic": "txn", "from": "end", "since": ends})) == "open"
	})
}

func testExcerpts(t *testing.T, s site, v visitor) {
	s.createTopic(t, "large", 1)
	value := bytes.Repeat([]byte{0xff, 0}, 400_000)
	s.produce(t, "large", &kgo.Record{Value: value, Headers: make([]kgo.RecordHeader, 1000)})
	listed := ask[page](t, v, "records", fields{"topic": "large", "from": "end"}).Records[0]
	opened := ask[record](t, v, "record?topic=large&id=0:0", nil)
	for _, c := range []struct {
		record
		bytes, headers int
	}{{listed, 512, 32}, {opened, 64 << 10, 200}} {
		if c.Key != nil || c.Value.Size != len(value) || !bytes.Equal(c.Value.Base64, value[:c.bytes]) || len(c.Headers) != c.headers || c.HeaderCount != 1000 {
			t.Errorf("got %d bytes of %d, and %d headers of %d", len(c.Value.Base64), c.Value.Size, len(c.Headers), c.HeaderCount)
		}
	}
}

// testOutage stops brokers for good.
func testOutage(t *testing.T, s site, v visitor) {
	_, err := s.admin.CreateTopic(t.Context(), 3, 1, nil, "fragile")
	check(t, err)
	for p := range int32(3) {
		s.produce(t, "fragile", &kgo.Record{Partition: p, Value: []byte("x")})
	}
	for p := range 3 {
		v.want(t, "send", fields{"topic": "fragile", "partition": p, "delay": "1d"}, 200)
	}
	ends := ask[page](t, v, "records", fields{"topic": "fragile", "from": "end"}).Ends
	check(t, s.StopNode(3))
	v.await(t, "topics", nil, `{"incomplete":`, `"fragile","internal":false,"partitions":3,"replicas":1,"leaderless":1,"underReplicated":0,"offsets":null`)
	v.await(t, "cluster", nil, `"up":false`, s.Addrs()[2])
	v.await(t, "pending?topic=fragile", nil, `most of its replicas are down`, `"pending":2`)
	v.await(t, "schedules", nil, `most of its replicas are down`)
	v.want(t, "held?topic=fragile", nil, 200, `"held":0,`)
	v.await(t, "topic?name=fragile", nil, `"leader":null`, `"end":1`)
	v.want(t, "records", fields{"topic": "fragile", "from": "end", "since": ends}, 200, `"records":[]`, `"ends":{"0":1,"1":1,"2":1}`, `"leaderless":1`)
	if got := values(ask[page](t, v, "records", fields{"topic": "fragile", "from": "start"})); got != "x x" {
		t.Errorf("two partitions are up, but got %q", got)
	}
	// A search that was under way says that it leaves a partition out, and keeps its place there.
	resumed := fields{"topic": "fragile", "from": "start", "search": fields{"text": "x"}, "until": ends, "next": fields{"0": 0, "1": 0, "2": 0}}
	step := ask[struct {
		Records              []any
		Next                 map[string]int
		Leaderless, Searched int
	}](t, v, "records", resumed)
	if len(step.Records) != 2 || step.Searched != 2 || step.Leaderless != 1 || len(step.Next) != 1 {
		t.Errorf("a search of three partitions, one without a leader, gave %+v", step)
	}

	check(t, s.StopNode(2))
	wait.For(t, "the overview of a cluster without a majority", func() bool {
		_, got := v.call(t, "cluster", nil)
		return strings.Count(got, `"up":false`) == 2 && strings.Contains(got, `"under_replicated":0`)
	})
	for _, list := range []string{"groups", "queues", "delays"} {
		t.Run(list, func(t *testing.T) {
			t.Parallel()
			v.want(t, list, nil, 200, `{"incomplete":"the answer is incomplete: `, `"partial":[`)
		})
	}
}

func testBudget(t *testing.T, s site, _ visitor) {
	const partitions, each = 6, 8
	s.createTopic(t, "heavy", partitions)
	var want []int64
	for offset := range int64(each) {
		var round []*kgo.Record
		for p := range int32(partitions) {
			value := make([]byte, 40_000) // two do not fit in a fetch
			_, _ = rand.NewChaCha8([32]byte{}).Read(value)
			round = append(round, &kgo.Record{Partition: p, Value: value})
		}
		s.produce(t, "heavy", round...)
		want = append(want, offset)
	}
	detail, err := inspect.Topic(t.Context(), s.admin, "heavy")
	check(t, err)
	raw := brokertest.Client(t, s.Addrs(), brokertest.As(access.Admin), kgo.MaxVersions(kversion.V3_0_0())) // which fetches by name
	for _, newestFirst := range []bool{false, true} {
		got, pages, err := console.ReadWithin(t.Context(), raw, detail, slices.Repeat([]int64{each}, partitions), 400_000, newestFirst)
		if err != nil || pages < 3 || slices.ContainsFunc(got, func(offsets []int64) bool { return !slices.Equal(offsets, want) }) {
			t.Errorf("newest first is %v: got %v in %d pages, and %v", newestFirst, got, pages, err)
		}
		slices.Reverse(want)
	}
}

func TestAFetchQuotaHidesNoRecord(t *testing.T) {
	t.Parallel()
	s := siteOf(t, brokertest.StartWith(t, broker.ClusterConfig{Size: 1, HTTP: "127.0.0.1:0"}))
	s.createTopic(t, "t", 1)
	noise := make([]byte, 100_000) // which does not compress
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	s.produce(t, "t", kgo.SliceRecord(noise))
	s.produce(t, "t", kgo.StringRecord("needle"))
	_, err := quota.AlterRequest(quota.Entity{User: access.Anonymous}, map[quota.Kind]float64{quota.Fetch: 10}).RequestWith(t.Context(), s.client)
	check(t, err)
	// The first record puts the user in debt.
	search := fields{"topic": "t", "from": "start", "search": fields{"text": "needle"}}
	v := visit(t, s.url)
	resp, answer := v.call(t, "records", search)
	if resp.StatusCode == http.StatusOK && strings.Contains(answer, `"next"`) { // a step has only so much time
		search["from"] = "1"
		resp, answer = v.call(t, "records", search)
	}
	if resp.StatusCode != http.StatusTooManyRequests || !strings.Contains(answer, "consumer_byte_rate") {
		t.Errorf("a search over its quota: %d %.300s", resp.StatusCode, answer)
	}
}
