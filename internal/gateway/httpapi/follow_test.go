package httpapi_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/webtest"
)

func TestReading(t *testing.T) {
	s := startSite(t, broker.ClusterConfig{})
	s.createTopic("t", 1)
	s.want("POST topics/t/records", `{"value":"old","time":"2026-01-01T00:00:00Z"} {"value":"new","routing_key":"a.b"}`, 200)
	tx := brokertest.Client(t, s.addrs, kgo.TransactionalID("tx"), kgo.DefaultProduceTopic("t"))
	for _, commit := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		check(t, tx.BeginTransaction())
		check(t, tx.ProduceSync(t.Context(), kgo.StringRecord(fmt.Sprint("committed:", commit))).FirstErr())
		check(t, tx.EndTransaction(t.Context(), commit))
	}
	s.await("GET topics/t/records", "", 200, "committed:true")
	for query, want := range map[string]string{
		"limit=1": "[old new committed:true]", "from=1": "[new committed:true]", "from=END": "[]", "bind=a.*": "[new]",
		"from=2026-01-01T02:00:00+01:00": "[new committed:true]", "from=2200-01-01": "[]", "from=1h": "[new committed:true]",
	} {
		equal(t, query, fmt.Sprint(valuesOf(s.readAll("t", query))), want)
	}

	t.Log("a long poll ends with a record, or without")
	end := ask[page](s.visitor, "GET topics/t/records?from=end&wait=20ms", "")
	equal(t, "records", end.Records, nil)
	s.want("POST topics/t?delay=200ms", "awaited", 200)
	s.want("GET topics/t/records?wait=30s&cursor="+end.Cursor, "", 200, "awaited")
}

func TestFollowing(t *testing.T) {
	for name, follow := range transports {
		t.Run(name, func(t *testing.T) {
			s := startSite(t, broker.ClusterConfig{})
			s.createTopic("t", 2)
			s.want("POST topics/t/records", lines("a", 10), 200)
			all, live, one := follow(s.visitor, "t", "from=start"), follow(s.visitor, "t", ""), follow(s.visitor, "t", "partition=1&from=start")
			bound := follow(s.visitor, "t", "bind=order.*.eu&bind="+url.QueryEscape("tier=gold"))
			s.want("POST topics/t/records", `{"value":"us","routing_key":"order.paid.us"} {"value":"eu","routing_key":"order.paid.eu"} {"value":"gold","headers":{"tier":"gold"}}`, 200)
			got := all.collect(13)
			equal(t, "from the end", valuesOf(live.collect(3)), []string{"us", "eu", "gold"})
			equal(t, "filtered", valuesOf(bound.collect(2)), []string{"eu", "gold"})
			equal(t, "the partition", one.collect(1)[0].Partition, 1)

			t.Log("a partition that is added is read from its start")
			_, err := s.admin.UpdatePartitions(t.Context(), 3, "t")
			check(t, err)
			s.await("POST topics/t?partition=2", "added", 200)
			wantEachOnce(t, append(got, all.collect(1)...), 14)

			t.Log("records that were deleted during a break are a gap")
			all.close()
			s.want("POST topics/t/records", strings.Repeat(`{"value":"v","partition":2}`, 5), 200)
			var cut kadm.Offsets
			cut.AddOffset("t", 2, 4, -1)
			_, err = s.admin.DeleteRecords(t.Context(), cut)
			check(t, err)
			s.want("GET topics/t/records?cursor="+all.cursor, "", 200, `"gaps":[{"partition":2,"from":1,"to":4}]`)
			back := follow(s.visitor, "t", "cursor="+all.cursor)
			equal(t, "gaps", back.next().Gaps, []gap{{2, 1, 4}})
			equal(t, "after the gap", back.collect(2)[0].Offset, 4)

			_, err = s.admin.DeleteTopic(t.Context(), "t")
			check(t, err)
			back.end("topic_deleted")
			s.createTopic("t", 3)
			s.want("GET topics/t/follow?cursor="+back.cursor, "", 410)
		})
	}
}

func TestAFollowerResumesOnAnotherBrokerWithoutGapOrRepeat(t *testing.T) {
	f := startFarm(t, 3, node.Config{})
	brokertest.CreateTopic(t, f.addrs(), "t", 6, nil)
	stays, socket, events := f.members[2].socket("t", ""), f.members[0].socket("t", ""), f.members[0].events("t", "")
	const rounds, each = 12, 25
	done := make(chan struct{})
	go func() {
		defer close(done)
		for round := 0; round < rounds; round++ {
			if a := f.members[1].call("POST topics/t/records", lines(fmt.Sprint(round, "-"), each)); a.status != 200 {
				t.Errorf("a send during a failover: %d %s", a.status, a.text)
			}
		}
	}()
	bySocket, byEvents := socket.collect(each), events.collect(each+3) // in the middle of a batch
	socket.close()
	f.halt(0)
	<-done
	bySocket = append(bySocket, f.members[1].socket("t", "cursor="+socket.cursor).collect(rounds*each-len(bySocket))...)
	// As EventSource does, with the URL that it began with.
	byEvents = append(byEvents, f.members[2].with("Last-Event-ID", events.cursor).events("t", "from=end").collect(rounds*each-len(byEvents))...)
	for _, records := range [][]record{stays.collect(rounds * each), bySocket, byEvents, f.members[1].readAll("t", "")} {
		wantEachOnce(t, records, rounds*each)
	}
}

// A broker may learn of a partition later than the one that issued a cursor.
func TestACursorKeepsAPartitionThatTheBrokerHasYetToLearnOf(t *testing.T) {
	s := startSite(t, broker.ClusterConfig{})
	s.createTopic("t", 1)
	cursor := ask[page](s.visitor, "GET topics/t/records", "").Cursor + ".2-1"
	equal(t, "the cursor after a read", ask[page](s.visitor, "GET topics/t/records?cursor="+cursor, "").Cursor, cursor)
	s.want("GET topics/t/records?cursor="+cursor+".512-1", "", 413, "512 partitions")
	socket, events := s.socket("t", "cursor="+cursor), s.events("t", "cursor="+cursor)
	_, err := s.admin.UpdatePartitions(t.Context(), 3, "t")
	check(t, err)
	s.await("POST topics/t/records", `{"value":"seen","partition":2} {"value":"new","partition":2}`, 200)
	for _, f := range []*follower{socket, events} {
		equal(t, "records", valuesOf(f.collect(1)), []string{"new"})
	}
}

func TestReadersCrossTheEndOfAPartitionThatHoldsNoRecord(t *testing.T) {
	s := startSite(t, broker.ClusterConfig{})
	s.createTopic("t", 1)
	s.want("POST topics/t", "first", 200)
	live := s.socket("t", "")
	tx := brokertest.Client(t, s.addrs, kgo.TransactionalID("tx"), kgo.DefaultProduceTopic("t"))
	check(t, tx.BeginTransaction())
	check(t, tx.ProduceSync(t.Context(), kgo.StringRecord("aborted")).FirstErr())
	s.want("GET topics/t/records", "", 200, `.0-1","more":false`)
	check(t, tx.EndTransaction(t.Context(), kgo.TryAbort))
	s.await("GET topics/t/records?from=1", "", 200, `"records":[]`, `.0-3","more":false`)
	late := s.events("t", "from=1")
	s.want("POST topics/t", "last", 200)
	for _, f := range []*follower{live, late} {
		equal(t, "records", valuesOf(f.collect(1)), []string{"last"})
	}
}

func TestFollowersShareOneRead(t *testing.T) {
	s := startSite(t, broker.ClusterConfig{})
	s.createTopic("t", 1)
	metrics := webtest.Port{Addr: s.addr}
	var crowd []*follower
	for range 300 { // more than the port's other connections may be
		crowd = append(crowd, s.events("t", ""))
	}
	metrics.Expect(t, "/healthz", 200)
	value := strings.Repeat("v", 1000)
	for range 4 {
		s.want("POST topics/t", value, 200)
		for _, f := range crowd {
			f.collect(1)
		}
	}
	if read := bytesRead(t, metrics); read < 4000 || read > len(crowd)*2000 { // only the first record can precede the feed
		t.Errorf("%d bytes were fetched for %d followers", read, len(crowd))
	}
}

func bytesRead(t *testing.T, metrics webtest.Port) (total int) {
	for line := range strings.Lines(metrics.Expect(t, "/metrics", 200).Body) {
		if strings.HasPrefix(line, "raftwood_fetched_bytes_total{") {
			var bytes float64
			_, err := fmt.Sscan(line[strings.LastIndex(line, " "):], &bytes)
			check(t, err)
			total += int(bytes)
		}
	}
	return total
}
