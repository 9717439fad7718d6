package zeromq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-zeromq/zmq4"

	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestIngestServesTheMessageAfterAMalformedOne(t *testing.T) {
	t.Parallel()
	g, topic := start(t, Config{Ingest: anyPort}), newTopic(t, 1)
	push := dial(t, g, zmq4.Push)
	malformed := []string{topic, "|v", "no spaces|v", "__consumer_offsets|v", topic + "|k|v|header", topic + "|k|v|=x"}
	for _, message := range malformed {
		push.send("%s", message)
	}
	for _, rest := range []string{"plain", "", "k|v", "|no key", "k|v|a=1|a=x=y|empty="} {
		push.send("%s|%s", topic, rest)
	}
	var got []string
	for _, r := range read(t, brokers, topic, 5) {
		got = append(got, fmt.Sprintf("%t %s %t %s %s", r.Key != nil, r.Key, r.Value != nil, r.Value, r.Headers))
	}
	const want = "false  true plain [],false  true  [],true k true v [],false  true no key [],true k true v [{a 1} {a x=y} {empty }]"
	if strings.Join(got, ",") != want {
		t.Errorf("got %q", got)
	}
	must(t, g.Close())
	if s := g.Stats(); s != (Stats{Written: 5, Malformed: int64(len(malformed))}) {
		t.Errorf("got %+v", s)
	}
}

func TestHeadersDelayARecord(t *testing.T) {
	t.Parallel()
	g, topic := start(t, Config{Ingest: anyPort}), rand.Text() // made by its first message
	push := dial(t, g, zmq4.Push)
	sent := time.Now().UnixMilli()
	push.send("%s|k|never|x-delay=3600000", topic)
	malformed := []string{"x-delay=soon", "x-delay=-1", "x-delay=9223372036855", "x-deliver-at=9223372036854775807", "x-delay=1|x-deliver-at=1"}
	for _, headers := range malformed {
		push.send("%s|k|v|%s", topic, headers)
	}
	push.send("%s||300|X-Delay=300", topic)
	push.send("%s|k|500|x-deliver-at=%d", topic, sent+500)
	for _, r := range read(t, brokers, topic, 2) {
		if delay, err := strconv.ParseInt(string(r.Value), 10, 64); err != nil || r.Time.UnixMilli() < sent+delay {
			t.Errorf("%q came after %d ms", r.Value, r.Time.UnixMilli()-sent)
		}
	}
	must(t, g.Close())
	if s := g.Stats(); s != (Stats{Written: 3, Malformed: int64(len(malformed))}) {
		t.Errorf("got %+v", s)
	}
}

func TestIngestKeepsEachConnectionInOrder(t *testing.T) {
	t.Parallel()
	g, topic := start(t, Config{Ingest: anyPort}), rand.Text() // made by its first message
	const each = 2000
	pushers := []peer{dial(t, g, zmq4.Push), dial(t, g, zmq4.Push)}
	for _, value := range numbered(each, 200) {
		for i, push := range pushers {
			push.send("%s|%d %s", topic, i, value)
		}
	}
	wait.For(t, "all to be written", func() bool { return g.Stats().Written == 2*each })
	var next [2]int
	for _, r := range read(t, brokers, topic, 2*each) {
		var from, n int
		if _, err := fmt.Sscan(string(r.Value), &from, &n); err != nil || n != next[from] {
			t.Fatalf("got %.10q in partition %d, with %v expected", r.Value, r.Partition, next)
		}
		next[from]++
	}
}

func TestCloseWritesWhatWasSent(t *testing.T) {
	t.Parallel()
	g, topic := start(t, Config{Ingest: anyPort}), newTopic(t, 1)
	push := dial(t, g, zmq4.Push)
	const count = 1000
	for range count {
		must(t, push.Queue([]byte(topic), []byte("v")))
	}
	must(t, push.Flush())
	must(t, g.Close())
	if s := g.Stats(); s != (Stats{Written: count}) {
		t.Errorf("got %+v", s)
	}
}

func TestIngestPushesBackWhileTheClusterIsDown(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t)
	brokertest.CreateTopic(t, cluster.Addrs(), "t", 1, nil)
	g := start(t, Config{Brokers: cluster.Addrs(), Ingest: anyPort})
	push := dial(t, g, zmq4.Push)
	must(t, cluster.StopNode(2))
	must(t, cluster.StopNode(3))

	// The producer's buffer takes 64 of them.
	const count, buffered = 70, 64
	go func() {
		value := make([]byte, 512<<10-1024)
		for i := range count {
			if value[0] = byte(i); push.Send([]byte("t"), []byte("k"), value) != nil {
				return
			}
		}
	}()
	pending := &g.ports[0].service.(*ingest).pending
	wait.For(t, "the buffer to fill", func() bool { return pending.Load() > buffered })
	must(t, cluster.StartNode(t.Context(), 2))
	wait.For(t, "all to be written", func() bool {
		if n := pending.Load(); n > buffered+2 {
			t.Fatalf("the gateway holds %d messages", n)
		}
		return g.Stats().Written == count
	})
	for i, r := range read(t, cluster.Addrs(), "t", count) {
		if r.Value[0] != byte(i) {
			t.Fatalf("record %d is message %d", i, r.Value[0])
		}
	}
}

func TestALaneStaysWhileItsPartitionExists(t *testing.T) {
	l := lanes{peer: 5, chosen: map[string]int32{}}
	// The topic has 3 partitions, has grown, and is made again with 2.
	for _, step := range [][2]int32{{3, 2}, {4, 2}, {2, 1}} {
		if got := l.of("t", step[0]); got != step[1] {
			t.Errorf("with %d partitions: got %d, want %d", step[0], got, step[1])
		}
	}
}

// BenchmarkIngest writes the same messages through the gateway and through the SDK.
// The topics have one partition, since the gateway would use no more.
func BenchmarkIngest(b *testing.B) {
	value := make([]byte, 256)
	b.Run("gateway", func(b *testing.B) {
		g, topic := start(b, Config{Ingest: anyPort}), []byte(newTopic(b, 1))
		push := dial(b, g, zmq4.Push)
		b.ResetTimer()
		for range b.N {
			_ = push.Queue(topic, value) // Flush repeats the error
		}
		must(b, push.Flush())
		wait.For(b, "all to be written", func() bool { return g.Stats().Written == int64(b.N) })
	})
	b.Run("sdk", func(b *testing.B) {
		p, err := producer.New(b.Context(), producer.Config{Brokers: brokers, Topic: newTopic(b, 1)})
		must(b, err)
		b.ResetTimer()
		for range b.N {
			p.SendAsync(b.Context(), producer.Message{Value: value}, nil)
		}
		must(b, p.Close())
	})
}

// The peer does as libzmq does: it closes once its kernel has the last message. A
// PONG after that, asked for or not, would have the kernel discard what it holds.
// It does not run in parallel, since a gateway that is starved of CPU rightly sends an overdue PONG.
func TestAPeerWithHeartbeatsMayCloseUnderBackPressure(t *testing.T) {
	cluster := brokertest.Start(t)
	brokertest.CreateTopic(t, cluster.Addrs(), "t", 1, nil)
	const size = 100_000
	message := rawFrame(moreFlag, "t") + rawFrame(moreFlag, "k") + rawFrame(0, strings.Repeat("v", size))
	// A little more than the writer takes, and a little more than is read freely ahead of it.
	counts := []int64{(writerBytes + 2<<20) / size, (writerBytes + 20<<20) / size}
	gateways := []*Gateway{start(t, Config{Brokers: cluster.Addrs(), Ingest: anyPort}), start(t, Config{Brokers: cluster.Addrs(), Ingest: anyPort})}
	must(t, cluster.StopNode(2))
	must(t, cluster.StopNode(3))
	for i, g := range gateways {
		push := dialRaw(t, g, zmq4.Push)
		push.write(rawPing)
		push.frame()
		go func() { _, _ = io.Copy(io.Discard, push.in) }()
		for n := range counts[i] {
			if n == counts[i]-5 {
				push.write(rawPing)
			}
			push.write(message)
		}
		push.Close()
	}
	must(t, cluster.StartNode(t.Context(), 2))
	for i, g := range gateways {
		wait.For(t, "all to be written", func() bool { return g.Stats().Written == counts[i] })
	}
}

func TestAMessageForANewTopicWaitsOutAnOutage(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t)
	g := start(t, Config{Brokers: cluster.Addrs(), Ingest: anyPort})
	must(t, cluster.StopNode(2))
	must(t, cluster.StopNode(3))
	dial(t, g, zmq4.Push).send("new|v")
	// This lookup is the one that the message waits on, with less time.
	counts := &g.ports[0].service.(*ingest).writer.counts
	if _, err := counts.recount(t.Context(), "new", 4*time.Second); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the lookup ended with %v", err)
	}
	must(t, cluster.StartNode(t.Context(), 2))
	wait.For(t, "a result", func() bool { s := g.Stats(); return s.Written+s.Failed == 1 })
	if s := g.Stats(); s.Written != 1 {
		t.Errorf("got %+v", s)
	}
}
