package zeromq

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// newQueue returns the name of a topic with these values, and of a queue that retries at once.
func newQueue(t *testing.T, g *Gateway, lockMillis string, values ...string) string {
	t.Helper()
	name := newTopic(t, 1)
	write(t, name, values...)
	must(t, client.SetGroupSettings(t.Context(), g.cluster.raw, name, map[string]*string{queuemsg.Backoff: new("0"), queuemsg.Lock: &lockMillis}))
	return name
}

// take expects one record, as attempt|key|value, and returns its receipt.
func (p peer) take(queue, want string) string {
	p.t.Helper()
	return p.takeAs("|", queue, want)
}

// takeAs is take with another envelope.
func (p peer) takeAs(envelope, queue, want string) string {
	p.t.Helper()
	p.send("%stake|%s|%[2]s|wait=50s", envelope, queue)
	reply := p.receive()
	receipt, got, _ := strings.Cut(strings.TrimPrefix(reply, envelope+"ok|"), "|")
	if got != want {
		p.t.Fatalf("got %q, want %q", reply, want)
	}
	return receipt
}

func (p peer) call(want, format string, args ...any) {
	p.t.Helper()
	p.send(format, args...)
	if got := p.receive(); got != want && (want == "|ok" || !strings.HasPrefix(got, want)) {
		p.t.Fatalf("%s: got %q, want %q", format, got, want)
	}
}

func TestTakeAndEachVerdict(t *testing.T) {
	t.Parallel()
	g := start(t, Config{RPC: anyPort})
	queue, req, other := newQueue(t, g, "60000", "a", "b"), dial(t, g, zmq4.Req), dial(t, g, zmq4.Req)
	receipt := req.take(queue, "1||a")
	req.call("|error|refused|", "|take|%s|%[1]s", queue)
	other.call("|error|not-held|", "|acknowledge|%s", receipt)
	req.call("|error|not-held|", "|acknowledge|%s|0:9:X", receipt)
	req.call("|ok", "|renew|%s", receipt)
	req.call("|ok", "|release|%s", receipt)

	receipt = req.take(queue, "2||a")
	req.call("|ok", "|acknowledge|%s", receipt)
	req.call("|error|not-held|", "|acknowledge|%s", receipt)

	// Nothing was fetched ahead for the first peer.
	other.call("|ok", "|reject|%s", other.take(queue, "1||b"))
	if dead := read(t, brokers, queue+".dead", 1); string(dead[0].Value) != "b" {
		t.Errorf("the dead letter is %q", dead[0].Value)
	}
	req.call("|ok", "|take|%s|%[1]s|wait=0", queue)

	req.call("|error|not-found|", "|take|%s|%[1]s.absent", queue)
	req.call("|error|bad-request|the max", "|take|%s|%[1]s|max=1001", queue)
	req.call("|error|bad-request|the receipt is missing", "|release")
}

func TestTakeOfSeveralWithHeaders(t *testing.T) {
	t.Parallel()
	g := start(t, Config{RPC: anyPort})
	queue, req := newQueue(t, g, "60000"), dial(t, g, zmq4.Req)
	for range 3 {
		req.call("|ok|0|", "|produce|%s|k|v|a=1", queue)
	}
	req.send("|take|%s|%[1]s|max=2|headers=true|wait=50s", queue)
	frames := strings.Split(req.receive(), "|")
	if len(frames) != 14 || strings.Join(frames[9:], "|") != "1|k|v|1|a=1" {
		t.Fatalf("got %q", frames)
	}
	req.call("|ok", "|acknowledge|%s|%s", frames[8], frames[2])
	if receipt := req.take(queue, "1|k|v"); !strings.HasPrefix(receipt, "0:2:") {
		t.Errorf("the third record's receipt is %s", receipt)
	}
}

func TestARecordOutlivesAPeerThatLeaves(t *testing.T) {
	t.Parallel()
	g := start(t, Config{RPC: anyPort})
	queue, leaver, next := newQueue(t, g, "3600000", "a"), dial(t, g, zmq4.Req), dial(t, g, zmq4.Req)
	stale := leaver.take(queue, "1||a")
	leaver.call("|ok", "|renew|%s", stale)
	leaver.Close()
	next.take(queue, "2||a")
	next.call("|error|not-held|", "|acknowledge|%s", stale)
}

func TestALapsedRecordIsNotAcceptedByTheNextTake(t *testing.T) {
	t.Parallel()
	g := start(t, Config{RPC: anyPort})
	queue, req := newQueue(t, g, "500", "a"), dial(t, g, zmq4.Dealer)
	stale := req.take(queue, "1||a")
	wait.For(t, "the record to come again", func() bool {
		req.send("|take|%s|%[1]s|wait=50s", queue)
		return strings.HasSuffix(req.receive(), "||a")
	})
	req.call("bob||error|not-held|", "bob||reject|%s", stale)
}

func TestWorkersBehindAProxyHaveASessionEach(t *testing.T) {
	t.Parallel()
	g := start(t, Config{RPC: anyPort})
	queue, proxy := newQueue(t, g, "60000", "a", "b"), dial(t, g, zmq4.Dealer)
	first, second := proxy.takeAs("ann||", queue, "1||a"), proxy.takeAs("bob||", queue, "1||b")
	proxy.call("ann||error|refused|", "ann||take|%s|%[1]s", queue)
	proxy.call("bob||ok", "bob||acknowledge|%s", second)

	// While Bob waits for a record, the others are served, and his own requests keep their order.
	proxy.send("bob||take|%s|%[1]s|wait=50s", queue)
	proxy.send("bob||partitions|%s", queue)
	proxy.send("cy||fetch|%s|0|2|wait=50s", queue)
	proxy.call("ann||ok|1", "ann||partitions|%s", queue)
	proxy.send("ann||renew|%s", first)
	proxy.expect("ann||ok")
	proxy.send("ann||release|%s", first)
	replies := []string{proxy.receive(), proxy.receive(), proxy.receive()}
	replies = slices.DeleteFunc(replies, func(reply string) bool { return reply == "ann||ok" })
	if len(replies) != 2 || !strings.HasSuffix(replies[0], "|2||a") || replies[1] != "bob||ok|1" {
		t.Fatalf("got %q", replies)
	}
	write(t, queue, "c")
	proxy.expect("cy||ok|3|2||c")
}

// A REQ socket with ZMQ_REQ_CORRELATE puts a new number in each envelope.
func TestEnvelopesThatChangeShareOneTaker(t *testing.T) {
	t.Parallel()
	g := start(t, Config{RPC: anyPort})
	queue, req := newQueue(t, g, "60000", "a", "b"), dial(t, g, zmq4.Req)
	first := req.takeAs("1||", queue, "1||a")
	req.call("2||ok", "2||acknowledge|%s", first)
	if second := req.takeAs("3||", queue, "1||b"); second[len("0:1:"):] != first[len("0:0:"):] {
		t.Errorf("the receipts %s and %s are of different takers", first, second)
	}
}

func TestSessionsAreLimitedAndAnEndedOneLeavesItsQueue(t *testing.T) {
	t.Parallel()
	g := start(t, Config{RPC: anyPort, MaxPeers: 1})
	queue, proxy := newQueue(t, g, "60000", "a", "b", "c"), dial(t, g, zmq4.Dealer)
	first, second := proxy.takeAs("ann||", queue, "1||a"), proxy.takeAs("bob||", queue, "1||b")
	proxy.call("cy||error|refused|take from queue", "cy||take|%s|%[1]s", queue)
	proxy.call("ann||ok", "ann||acknowledge|%s", first)
	wait.For(t, "the idle member to leave", func() bool {
		groups, err := g.cluster.DescribeShareGroups(t.Context(), queue)
		return err == nil && len(groups[queue].Members) == 1
	})
	proxy.takeAs("cy||", queue, "1||c")
	proxy.call("bob||ok", "bob||acknowledge|%s", second)
}

func TestATakeThatComesBackEmptyHoldsNothing(t *testing.T) {
	t.Parallel()
	g := start(t, Config{RPC: anyPort})
	queue, other := newQueue(t, g, "3600000", "first"), dial(t, g, zmq4.Req)
	hasty, err := newTaker(t.Context(), g, source{queue, queue, 1})
	must(t, err)
	defer hasty.close()
	// Each wait but the first is apt to end while its fetch is under way.
	for _, timeout := range []time.Duration{testTimeout, 50 * time.Microsecond, 100 * time.Microsecond, 200 * time.Microsecond, 400 * time.Microsecond} {
		records, err := hasty.take(t.Context(), timeout)
		must(t, err)
		if len(records) > 0 {
			must(t, hasty.acknowledge(t.Context(), kgo.AckAccept, []string{hasty.receipt(records[0])}))
		} else {
			other.call("|ok", "|acknowledge|%s", other.take(queue, "1||next"))
		}
		write(t, queue, "next")
	}
}

// With records at several brokers, one of them is always waiting to be asked.
func TestATakeFetchesNothingAhead(t *testing.T) {
	t.Parallel()
	const count = 150
	g, queue := start(t, Config{RPC: anyPort}), newTopic(t, 3)
	req := dial(t, g, zmq4.Req)
	for _, key := range numbered(count, 0) {
		req.call("|ok|", "|produce|%s|%s|v", queue, key)
	}
	taker, err := newTaker(t.Context(), g, source{queue, queue, 1})
	must(t, err)
	defer taker.close()
	for n := range count {
		records, err := taker.take(t.Context(), testTimeout)
		must(t, err)
		must(t, taker.acknowledge(t.Context(), kgo.AckAccept, []string{taker.receipt(records[0])}))
		if ahead := taker.client.BufferedFetchRecords(); ahead > 0 {
			t.Fatalf("after take %d, %d more records are held", n, ahead)
		}
	}
}
