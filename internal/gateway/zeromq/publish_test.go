package zeromq

import (
	"bytes"
	"testing"

	"github.com/go-zeromq/zmq4"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// subscribe returns a peer that is known to get the topic's new records.
func subscribe(t *testing.T, g *Gateway, prefix, topic string) peer {
	t.Helper()
	sub := dial(t, g, zmq4.Sub)
	sub.send("\x01%s", prefix)
	first := make(chan string, 1)
	go func() {
		frames, _ := sub.Recv()
		first <- string(bytes.Join(frames, []byte("|")))
	}()
	wait.For(t, "a live record", func() bool {
		write(t, topic, "probe")
		return len(first) > 0
	})
	write(t, topic, "mark")
	for got := <-first; got != topic+"||mark"; got = sub.receive() {
		if got != topic+"||probe" {
			t.Fatalf("got %q", got)
		}
	}
	return sub
}

func TestPublishSendsLiveRecordsByPrefix(t *testing.T) {
	t.Parallel()
	g, topic, other := start(t, Config{Publish: anyPort}), newTopic(t, 1), newTopic(t, 1)
	write(t, topic, "old")
	watcher := subscribe(t, g, other, other)
	sub := subscribe(t, g, topic[:20], topic)

	write(t, other, "not subscribed")
	watcher.expect("%s||not subscribed", other)
	write(t, topic+".new", "first", "second")
	sub.expect("%s.new||first", topic)
	sub.expect("%s.new||second", topic)

	sub.send("\x00%s", topic[:20])
	sub.send("\x01%s", other)
	sub.send("not a subscription")
	wait.For(t, "the gateway to have read those", func() bool { return g.Stats().Malformed == 1 })
	write(t, topic, "cancelled")
	write(t, other, "subscribed")
	sub.expect("%s||subscribed", other)
}

func TestPublishDropsOnlyForAStalledSubscriber(t *testing.T) {
	t.Parallel()
	g, topic := start(t, Config{Publish: anyPort, HighWaterMark: 50}), newTopic(t, 1)
	subscribe(t, g, topic, topic)
	healthy := subscribe(t, g, topic, topic)
	values := numbered(20, 50_000)
	wait.For(t, "drops", func() bool {
		write(t, topic, values...)
		for _, value := range values {
			healthy.expect("%s||%s", topic, value)
		}
		return g.Stats().Dropped > 0
	})
}

func TestPublishLimitsSubscriptions(t *testing.T) {
	t.Parallel()
	g := start(t, Config{Publish: anyPort})
	sub := dial(t, g, zmq4.Sub)
	for _, prefix := range numbered(maxSubscriptions+1, 1) {
		must(t, sub.Queue([]byte("\x01"+prefix)))
	}
	must(t, sub.Flush())
	wait.For(t, "the peer to be dropped", func() bool { return g.Stats().BadPeers == 1 })
}

func TestEachSubscriptionNeedsItsOwnCancel(t *testing.T) {
	t.Parallel()
	g, topic, other := start(t, Config{Publish: anyPort}), newTopic(t, 1), newTopic(t, 1)
	watcher, sub := subscribe(t, g, topic, topic), subscribe(t, g, other, other)
	var sent int64
	change := func(marks string) {
		for _, mark := range marks {
			sub.send("%c%s", mark, topic)
		}
		sub.send("not a subscription")
		sent++
		wait.For(t, "the gateway to have read those", func() bool { return g.Stats().Malformed == sent })
	}
	publish := func(value string) {
		write(t, topic, value)
		watcher.expect("%s||%s", topic, value)
		write(t, other, "mark")
	}
	change("\x00\x01\x01\x00") // a cancel of nothing is not kept
	publish("one is left")
	sub.expect("%s||one is left", topic)
	sub.expect("%s||mark", other)
	change("\x00")
	publish("none is left")
	sub.expect("%s||mark", other)
}

func TestPublishSendsATopicThatIsMadeAgainFromItsStart(t *testing.T) {
	t.Parallel()
	g, topic := start(t, Config{Publish: anyPort}), newTopic(t, 1)
	sub := subscribe(t, g, topic, topic)
	remake(t, g, topic)
	values := numbered(500, 0) // more than the old one had
	write(t, topic, values...)
	for _, value := range values {
		sub.expect("%s||%s", topic, value)
	}
}

func TestALaggingBrokerMakesATailRepeatAndMissNothing(t *testing.T) {
	t.Parallel()
	g, topic := start(t, Config{RPC: anyPort}), newTopic(t, 1)
	wanted, values := prefixes{topic: 1}, make(chan string, 100)
	reader := brokertest.Client(t, brokers, client.ConsumeOptions()...)
	tail := &tail{g: g, reader: reader, followed: map[string]client.Topic{}, surveyed: wanted}
	go tail.read(t.Context(), func(_ string, records []*kgo.Record) {
		for _, r := range records {
			values <- string(r.Value)
		}
	})
	expect := func(value string) {
		t.Helper()
		write(t, topic, value)
		wait.For(t, "a record", func() bool { return tail.survey(t.Context(), wanted) == nil && len(values) > 0 })
		if got := <-values; got != value {
			t.Fatalf("got %q, want %q", got, value)
		}
	}
	expect("first")

	// A listing has an earlier id.
	must(t, tail.follow(t.Context(), wanted, map[string]client.Topic{topic: {ID: client.TopicID{1}, Partitions: 2}}))
	expect("second")

	// The reader has an earlier id than the listing had.
	old := tail.followed[topic]
	remake(t, g, topic)
	wait.For(t, "the new id", func() bool {
		listed, err := tail.list(t.Context(), wanted)
		tail.followed[topic] = listed[topic]
		return err == nil && listed[topic].Partitions > 0 && listed[topic] != old
	})
	expect("third")
}
