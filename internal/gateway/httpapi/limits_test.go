package httpapi_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/gateway/httpapi"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// startAlone is for a test that no other runs beside.
func startAlone(t *testing.T) visitor {
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, HTTP: "127.0.0.1:0"})
	brokertest.CreateTopic(t, cluster.Addrs(), "t", 1, nil)
	return visit(t, cluster.HTTPAddr())
}

// beginUpload sends the head of a request, and returns the first answer.
func (v visitor) beginUpload(size int) answer {
	conn, err := net.Dial("tcp", v.addr)
	check(v.t, err)
	v.t.Cleanup(func() { conn.Close() })
	fmt.Fprintf(conn, "POST /v1/topics/t HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n", v.addr, size)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(v.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	check(v.t, err)
	return answer{resp.StatusCode, resp.Header, string(text)}
}

func lower(t *testing.T, to int, limits ...*int) {
	for _, limit := range limits {
		before := *limit
		t.Cleanup(func() { *limit = before })
		*limit = to
	}
}

func TestWhatOutlivesARequestIsLimited(t *testing.T) {
	lower(t, 1, httpapi.MaxFeeds, httpapi.MaxTakers, httpapi.MaxHeld, httpapi.MaxUserTickets)
	lower(t, 2, httpapi.MaxUsers, httpapi.MaxTickets)
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, HTTP: "127.0.0.1:0", AdminPassword: brokertest.Password})
	v := visit(t, cluster.HTTPAddr()).as(access.Admin)
	for _, user := range []string{"second", "third"} {
		brokertest.AddUser(t, cluster.Addrs(), user, onTopic(access.Read))
	}
	v.want("POST topics/t/records", lines("job", 2), 200)
	v.want("POST topics/other", "v", 200)

	v.want("POST topics/t/tickets", "", 200)
	v.want("POST topics/t/tickets", "", 429, "limit of 1 tickets of one user")
	v.as("second").want("POST topics/t/tickets", "", 200)
	v.as("third").want("POST topics/t/tickets", "", 429, "limit of 2 tickets")

	first, second := v.events("t", ""), v.as("second").socket("t", "")
	v.want("GET topics/other/follow", "", 429, "limit of 1 followed topics")
	v.as("third").want("GET topics/t/records", "", 429, "limit of 2 users")
	first.close()
	second.close()
	v.await("GET topics/other/records?wait=1s", "", 200)
	v.as("third").await("GET topics/t/records", "", 200)

	jobs := v.take("wait=30s")
	v.want("POST queues/q/take?topic=t", "", 429, "limit of 1 jobs")
	v.want("POST queues/q2/take?topic=t", "", 429, "limit of 1 combinations")
	v.want("POST queues/q/ack", receipts(jobs...), 200)
	v.await("POST queues/q2/take?topic=t", "", 200, "receipt")
}

func TestLimitsNameTheirCause(t *testing.T) {
	lower(t, 2, httpapi.MaxWaiting)
	v := startAlone(t)
	first := v.events("t", "")
	v.socket("t", "")
	for _, route := range []string{"GET topics/t/follow", "GET topics/t/records?wait=1s", "POST queues/q/take?topic=t"} {
		equal(t, "Retry-After", v.want(route, "", 429, "limit of 2 streams and long polls").header.Get("Retry-After"), "1")
	}
	if a := v.beginUpload(4<<20 + 1); !a.is(413, []string{"too_large", "the limit is 4194304"}) {
		t.Errorf("a body over the limit: %+v", a)
	}

	t.Log("neither followers nor uploads that stall keep a small record out")
	for range 16 {
		equal(t, "the answer to an upload's head", v.beginUpload(4<<20).status, http.StatusContinue)
	}
	v.want("POST topics/t", "small", 200)
	first.close()
	v.await("GET topics/t/records?wait=1s", "", 200, "small")
}

func TestFollowersThatDoNotReadCostLittleAndHoldUpNobody(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	const stalled, records, size = 4, 64, 256 << 10
	v := startAlone(t)
	quick := v.socket("t", "")
	var slow []*follower
	for range stalled / 2 {
		slow = append(slow, v.socket("t", ""), v.events("t", ""))
	}
	before := heap()
	for range records {
		v.want("POST topics/t", strings.Repeat("v", size), 200)
		quick.collect(1)
	}
	// The feed keeps 2 MiB, and each follower a page.
	if grown := heap() - before; grown > records*size/2 {
		t.Errorf("the heap has grown by %d bytes, after %d were sent", grown, records*size)
	}
	for _, f := range slow[:2] {
		wantEachOnce(t, f.collect(records), records)
	}
}
