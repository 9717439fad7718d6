package gateway

import (
	"errors"
	"io"
	"testing"

	"github.com/go-zeromq/zmq4"

	"github.com/raftwood/raftwood/internal/wait"
)

func awaitWorkers(t *testing.T, g *Gateway, n int) {
	t.Helper()
	w := g.ports[0].service.(*dealer).workers
	wait.For(t, "the workers to be counted", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return len(w.outboxes) == n
	})
}

func TestWorkWaitsForPeersAndDealsInTurn(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	write(t, topic, "oldest")
	g := start(t, Config{Work: []Work{{topic, anyPort}}})
	first := dial(t, g, zmq4.Pull)
	first.expect("%s||oldest", topic)

	second := dial(t, g, zmq4.Pull)
	awaitWorkers(t, g, 2)
	write(t, topic, numbered(10, 0)...)
	for i := 0; i < 10; i += 2 {
		second.expect("%s||%d", topic, i)
		first.expect("%s||%d", topic, i+1)
	}

	first.Close()
	second.Close()
	awaitWorkers(t, g, 0)
	write(t, topic, "while nobody was there")
	dial(t, g, zmq4.Pull).expect("%s||while nobody was there", topic)
}

func TestWorkPassesOverAStalledPeer(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	g := start(t, Config{Work: []Work{{topic, anyPort}}})
	stalled, healthy := dial(t, g, zmq4.Pull), dial(t, g, zmq4.Pull)
	awaitWorkers(t, g, 2)
	write(t, topic, numbered(400, 50_000)...)
	for range 220 { // more than its half
		healthy.receive()
	}
	stalled.Close()
	healthy.Close()
}

func TestWorkGoesOnFromWhereItStopped(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	values := numbered(900, 20_000) // more than the sockets hold
	write(t, topic, values...)
	cfg := Config{Work: []Work{{topic, anyPort}}}
	g := start(t, cfg)
	pull := dial(t, g, zmq4.Pull)
	pull.expect("%s||%s", topic, values[0])
	must(t, g.ports[0].service.close()) // stops it with records in hand
	dealt := int(g.Stats().Dealt)
	if dealt == len(values) {
		t.Fatal("nothing was left to put back")
	}
	for _, value := range values[1:dealt] {
		pull.expect("%s||%s", topic, value)
	}
	must(t, g.Close())
	if _, err := pull.Recv(); !errors.Is(err, io.EOF) {
		t.Fatalf("after the last record dealt: %v", err)
	}

	pull = dial(t, start(t, cfg), zmq4.Pull)
	for _, value := range values[dealt:] {
		pull.expect("%s||%s", topic, value)
	}
}
