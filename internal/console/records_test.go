package console_test

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/access"
	"github.com/raftwood/raftwood/internal/brokertest"
	"github.com/raftwood/raftwood/internal/wait"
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
