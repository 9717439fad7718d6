package zeromq

import (
	"strings"
	"testing"

	"github.com/go-zeromq/zmq4"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestRPC(t *testing.T) {
	t.Parallel()
	g, topic := start(t, Config{RPC: anyPort}), newTopic(t, 1)
	dealer := dial(t, g, zmq4.Dealer)
	// T is the topic. A reply that ends in * is matched up to there.
	script := [][2]string{
		{"|produce|T|one", "|ok|0|0"},
		{"|produce|T||two", "|ok|0|1"},
		{"produce|T||three|a=1", "ok|0|2"},
		{"hop|id||produce|T|k|four", "hop|id||ok|0|3"},
		{"|partitions|T", "|ok|1"},
		{"|fetch|T|0|oldest", "|ok|4|0||one|1||two|2||three|3|k|four"},
		{"|fetch|T|0|1|max=2|headers=true", "|ok|3|1||two|0|2||three|1|a=1"},
		{"|fetch|T|0|end", "|ok|4"},
		{"|fetch|T|0|4|wait=30ms", "|ok|4"},
		{"|committed|T|T|0", "|ok|oldest"},
		{"|commit|T|T|0|3", "|ok"},
		{"|committed|T|T|0", "|ok|3"},

		{"|fetch|T|0|9", "|error|out-of-range|fetch from T-0: offset 9 is not between the oldest, 0, and the end, 4"},
		{"|fetch|T|1|0", "|error|not-found|fetch from T-1: *"},
		{"|fetch|T|1|end", "|error|not-found|fetch from T-1: *"},
		{"|fetch|T.absent|0|oldest", "|error|not-found|*"},
		{"|partitions|T.absent", "|error|not-found|*"},
		{"|commit|T|T.absent|0|0", "|error|not-found|*"},
		{"|produce|T|" + strings.Repeat("v", 1<<20-40), "|error|not-written|*"},
		{"", "|error|bad-request|the request is empty"},
		{"|PRODUCE|T|v", `|error|bad-request|unknown verb "PRODUCE"; the verbs are acknowledge, commit, *`},
		{"|produce|T", "|error|bad-request|a message is *"},
		{"|fetch|__consumer_offsets|0|0", `|error|bad-request|topic name "__consumer_offsets" is reserved*`},
		{"|fetch|T|0", "|error|bad-request|the offset is missing; the frames are: fetch, *"},
		{"|fetch|T|0|-1", `|error|bad-request|the offset "-1" is not a decimal number*`},
		{"|fetch|T|0|0|wait=5", `|error|bad-request|the wait "5" is not a duration*`},
		{"|fetch|T|0|0|max=10001", `|error|bad-request|the max "10001" is not a decimal number from 1 to 10000*`},
		{"|fetch|T|0|0|limit=1", `|error|bad-request|"limit=1" does not set one of max, wait, headers*`},
		{"|commit||T|0|0", "|error|bad-request|a group's name has*"},
		{"|partitions|T|x", `|error|bad-request|the frame "x" is one too many*`},
	}
	for _, step := range script {
		dealer.send("%s", strings.ReplaceAll(step[0], "T", topic))
	}
	for _, step := range script {
		got := strings.ReplaceAll(dealer.receive(), topic, "T")
		if prefix, open := strings.CutSuffix(step[1], "*"); got != step[1] && (!open || !strings.HasPrefix(got, prefix)) {
			t.Errorf("%.60q: got %q, want %q", step[0], got, step[1])
		}
	}
}

func TestAWaitingFetchHoldsUpNoOtherPeer(t *testing.T) {
	t.Parallel()
	g, topic := start(t, Config{RPC: anyPort}), newTopic(t, 1)
	waiter, leaver, other := dial(t, g, zmq4.Req), dial(t, g, zmq4.Req), dial(t, g, zmq4.Req)
	waiter.send("|fetch|%s|0|0|wait=1m", topic)
	leaver.send("|fetch|%s|0|0|wait=1m", topic)
	wait.For(t, "both to be read", func() bool { return g.Stats().Requests == 2 })
	leaver.Close()
	other.send("|fetch|%s|0|0", topic)
	other.expect("|ok|0")
	other.send("|produce|%s|news", topic)
	waiter.expect("|ok|1|0||news")
}

func TestCommitsAreSharedWithTheSDK(t *testing.T) {
	t.Parallel()
	g, topic := start(t, Config{RPC: anyPort}), newTopic(t, 1)
	write(t, topic, "done", "next")
	req := dial(t, g, zmq4.Req)
	req.send("|commit|%[1]s|%[1]s|0|1", topic)
	req.expect("|ok")
	c, err := consumer.New(t.Context(), consumer.Config{Brokers: brokers, Topics: []string{topic}, Group: topic})
	must(t, err)
	defer c.Close()
	if records, err := c.Poll(t.Context()); err != nil || string(records[0].Value) != "next" {
		t.Fatalf("got %v, %v", records, err)
	}
	req.send("|commit|%[1]s|%[1]s|0|0", topic)
	if got := req.receive(); !strings.HasPrefix(got, "|error|refused|") || !strings.Contains(got, "live members") {
		t.Fatalf("got %q", got)
	}
}

func TestCloseAnswersTheRequestsThatWereRead(t *testing.T) {
	t.Parallel()
	g, topic := start(t, Config{RPC: anyPort}), newTopic(t, 1)
	req := dial(t, g, zmq4.Req)
	req.send("|fetch|%s|0|0|wait=100ms", topic)
	wait.For(t, "it to be read", func() bool { return g.Stats().Requests == 1 })
	g.ports[0].service.drain(t.Context())
	must(t, g.Close())
	req.expect("|ok|0")
}
