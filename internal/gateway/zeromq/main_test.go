package zeromq

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zeromq/zmq4"
	"go.uber.org/goleak"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// brokers are the addresses of a cluster that the tests share.
var brokers []string

const (
	anyPort = "tcp://127.0.0.1:*"

	// testTimeout only decides how soon a broken test fails.
	testTimeout = time.Minute
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "gateway-test-")
	if err != nil {
		log.Fatal(err)
	}
	cluster, err := broker.StartCluster(context.Background(), broker.ClusterConfig{Dir: dir})
	if err == nil {
		brokers = cluster.Addrs()
		m.Run()
		err = cluster.Close()
	}
	if err := errors.Join(err, os.RemoveAll(dir), goleak.Find()); err != nil {
		log.Fatal(err)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTopic(t testing.TB, partitions int32) string {
	t.Helper()
	name := rand.Text()
	brokertest.CreateTopic(t, brokers, name, partitions, nil)
	return name
}

// remake replaces a topic with an empty one of one partition.
func remake(t testing.TB, g *Gateway, topic string) {
	t.Helper()
	_, err := g.cluster.DeleteTopic(t.Context(), topic)
	must(t, err)
	brokertest.CreateTopic(t, brokers, topic, 1, nil)
}

func start(t testing.TB, cfg Config) *Gateway {
	t.Helper()
	if cfg.Brokers == nil {
		cfg.Brokers = brokers
	}
	cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	g, err := Start(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { must(t, g.Close()) })
	return g
}

// A peer writes a message as its frames with '|' between them.
type peer struct {
	*zmtp.Conn
	t testing.TB
}

// endpointFor returns the gateway's first endpoint for that socket type.
func endpointFor(g *Gateway, socket zmq4.SocketType) string {
	i := slices.IndexFunc(g.Endpoints(), func(e Endpoint) bool { return strings.Contains(e.Peers, string(socket)) })
	return g.Endpoints()[i].Address
}

func dial(t testing.TB, g *Gateway, socket zmq4.SocketType) peer {
	t.Helper()
	c, err := zmtp.Dial(t.Context(), endpointFor(g, socket), zmtp.Config{Type: socket, MaxFrames: 1 << 16, MaxMessageBytes: 8 << 20})
	must(t, err)
	timer := time.AfterFunc(testTimeout, func() { c.Close() })
	t.Cleanup(func() {
		timer.Stop()
		c.Close()
	})
	return peer{c, t}
}

func (p peer) send(format string, args ...any) {
	p.t.Helper()
	must(p.t, p.Send(bytes.Split(fmt.Appendf(nil, format, args...), []byte("|"))...))
}

func (p peer) receive() string {
	p.t.Helper()
	frames, err := p.Recv()
	must(p.t, err)
	return string(bytes.Join(frames, []byte("|")))
}

func (p peer) expect(format string, args ...any) {
	p.t.Helper()
	if got, want := p.receive(), fmt.Sprintf(format, args...); got != want {
		p.t.Fatalf("got %.200q, want %.200q", got, want)
	}
}

// write stores the values in partition 0.
func write(t testing.TB, topic string, values ...string) {
	t.Helper()
	p, err := producer.New(t.Context(), producer.Config{Brokers: brokers, Topic: topic})
	must(t, err)
	for _, value := range values {
		p.SendAsync(t.Context(), producer.Message{Value: []byte(value), Partition: new(int32)}, nil)
	}
	must(t, p.Close())
}

// numbered returns n values that start with 0, 1 and so on.
func numbered(n, padding int) []string {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprint(i, strings.Repeat(" ", padding))
	}
	return values
}

func read(t testing.TB, brokers []string, topic string, n int) (records []consumer.Record) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	c, err := consumer.New(ctx, consumer.Config{Brokers: brokers, Topics: []string{topic}, NoGroup: true})
	must(t, err)
	defer c.Close()
	for len(records) < n {
		more, err := c.Poll(ctx)
		must(t, err)
		records = append(records, more...)
	}
	return records
}
