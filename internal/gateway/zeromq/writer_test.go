package zeromq

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/go-zeromq/zmq4"

	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// strictTopic refuses messages with no key, and batches of over 20,000 bytes.
func strictTopic(t *testing.T) string {
	name := rand.Text()
	brokertest.CreateTopic(t, brokers, name, 1, map[string]string{"cleanup.policy": "compact", "max.message.bytes": "20000"})
	return name
}

func TestARefusedMessageFailsAlone(t *testing.T) {
	t.Parallel()
	g, topic := start(t, Config{Ingest: anyPort}), strictTopic(t)
	careless, careful := dial(t, g, zmq4.Push), dial(t, g, zmq4.Push)
	const each, refused = 2000, 20
	for n := range each {
		switch n % 200 {
		case 50:
			careless.send("%s|no key", topic)
		case 150:
			careless.send("%s|large|%30000s", topic, "")
		}
		for from, push := range []peer{careless, careful} {
			push.send("%s|%d %d|%100s", topic, from, n, "")
		}
	}
	wait.For(t, "every result", func() bool { s := g.Stats(); return s.Written+s.Failed == 2*each+refused })
	if s := g.Stats(); s.Failed != refused {
		t.Fatalf("got %+v", s)
	}
	var next [2]int
	for _, r := range read(t, brokers, topic, 2*each) {
		var from, n int
		if _, err := fmt.Sscan(string(r.Key), &from, &n); err != nil || n != next[from] {
			t.Fatalf("got %q, with %v expected", r.Key, next)
		}
		next[from]++
	}
}

func TestOnlyTheRefusedRequestGetsAnError(t *testing.T) {
	t.Parallel()
	g, topic := start(t, Config{RPC: anyPort}), strictTopic(t)
	dealer := dial(t, g, zmq4.Dealer)
	const count, keyless = 200, 120
	for n := range count {
		key := fmt.Sprint(n)
		if n == keyless {
			key = ""
		}
		dealer.send("|produce|%s|%s|v", topic, key)
	}
	for offset := range count - 1 {
		if offset == keyless {
			if got := dealer.receive(); !strings.HasPrefix(got, "|error|not-written|") {
				t.Fatalf("got %q", got)
			}
		}
		dealer.expect("|ok|0|%d", offset)
	}
}

func TestKeysGoWhereTheSDKPutsThemAndTheRestAreSpread(t *testing.T) {
	t.Parallel()
	const partitions = 3
	g, topic := start(t, Config{RPC: anyPort}), newTopic(t, partitions)
	p, err := producer.New(t.Context(), producer.Config{Brokers: brokers, Topic: topic})
	must(t, err)
	defer p.Close()
	req, used := dial(t, g, zmq4.Req), map[string]bool{}
	for _, key := range numbered(10, 0) {
		sent, err := p.Send(t.Context(), producer.Message{Key: []byte(key)})
		must(t, err)
		req.send("|produce|%s|%s|v", topic, key)
		req.expect("|ok|%d|%d", sent.Partition, sent.Offset+1)
		req.send("|produce|%s|v", topic)
		used[strings.Split(req.receive(), "|")[2]] = true
	}
	if len(used) != partitions {
		t.Errorf("messages with no key went to the partitions %v", used)
	}
}

func TestMessagesFollowATopicThatIsMadeAgainSmaller(t *testing.T) {
	t.Parallel()
	g, topic := start(t, Config{Ingest: anyPort}), newTopic(t, 4)
	push, keys := dial(t, g, zmq4.Push), numbered(20, 0)
	for round := range 2 {
		if round == 1 {
			remake(t, g, topic)
		}
		for _, key := range keys {
			push.send("%s|%s|v", topic, key)
		}
		wait.For(t, "every result", func() bool { s := g.Stats(); return int(s.Written+s.Failed) == (round+1)*len(keys) })
	}
	if s := g.Stats(); s.Failed != 0 {
		t.Fatalf("got %+v", s)
	}
	read(t, brokers, topic, len(keys))
}
