package zeromq

import (
	"errors"
	"io"
	"net"
	"testing"

	"github.com/go-zeromq/zmq4"

	"github.com/raftwood/raftwood/test/rig/wait"
)

func awaitWorkers(t *testing.T, g *Gateway, n int) {
	t.Helper()
	w := g.ports[0].service.(*dealer).workers
	wait.For(t, "the workers to be counted", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return len(w.all) == n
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
	g.ports[0].service.(*dealer).halt() // stops it with records in hand
	dealt := int(g.Stats().Dealt)
	if dealt == len(values) {
		t.Fatal("nothing was left to put back")
	}
	for _, value := range values[1:dealt] {
		pull.expect("%s||%s", topic, value)
	}
	// The peer goes on reading, as a library does, and so answers the last PING.
	ended := make(chan error)
	go func() { _, err := pull.Recv(); ended <- err }()
	must(t, g.Close())
	if err := <-ended; !errors.Is(err, io.EOF) || g.Stats().Lost > 0 {
		t.Fatalf("after the last record dealt: %v, with %d lost", err, g.Stats().Lost)
	}

	pull = dial(t, start(t, cfg), zmq4.Pull)
	for _, value := range values[dealt:] {
		pull.expect("%s||%s", topic, value)
	}
}

func TestIdleWorkersSplitABurstEvenly(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	g := start(t, Config{Work: []Work{{topic, anyPort}}})
	workers := []peer{dial(t, g, zmq4.Pull), dial(t, g, zmq4.Pull)}
	awaitWorkers(t, g, 2)
	const count = 1000
	receivers := make(chan int, count)
	for i, worker := range workers {
		go func() {
			for _, err := worker.Recv(); err == nil; _, err = worker.Recv() {
				receivers <- i
			}
		}()
	}
	write(t, topic, numbered(count, 0)...)
	wait.For(t, "all to arrive", func() bool { return len(receivers) == count })
	var got [2]int
	for range count {
		got[<-receivers]++
	}
	if got[0] != got[1] {
		t.Errorf("the split is %v", got)
	}
}

// The peer does as libzmq does when its receive queue is full: it stops reading,
// sends a heartbeat, hangs up for lack of an answer, and connects again.
func TestAWorkerWhoseHeartbeatTimesOutMissesNothing(t *testing.T) {
	t.Parallel()
	topic, values := newTopic(t, 1), numbered(3000, 100)
	write(t, topic, values...)
	g := start(t, Config{Work: []Work{{topic, anyPort}}})
	const queued = 1000
	worker := dialRaw(t, g, zmq4.Pull)
	for range queued + 1 { // the last finds no room, and is dropped with the connection
		worker.nextValue()
	}
	worker.write(rawPing)
	must(t, worker.Conn.(*net.TCPConn).CloseWrite()) // a Close this soon could discard the PING
	awaitWorkers(t, g, 0)

	pull := dial(t, g, zmq4.Pull)
	for _, value := range values[queued:] {
		pull.expect("%s||%s", topic, value)
	}
	if s := g.Stats(); s.Lost != 0 || s.Dealt != int64(len(values)) {
		t.Errorf("got %+v", s)
	}
}

func TestWhatAWorkerMayHaveGotIsCountedAndNotSentAgain(t *testing.T) {
	t.Parallel()
	topic, values := newTopic(t, 1), numbered(3000, 0)
	write(t, topic, values...)
	g := start(t, Config{Work: []Work{{topic, anyPort}}})
	worker := dialRaw(t, g, zmq4.Pull)
	worker.nextValue()
	worker.Close()
	awaitWorkers(t, g, 0)
	lost := g.Stats().Lost
	if lost < 1 || lost > workerRecords {
		t.Fatalf("%d records are counted as lost", lost)
	}
	pull := dial(t, g, zmq4.Pull)
	for _, value := range values[lost:] {
		pull.expect("%s||%s", topic, value)
	}
}

func TestWorkDealsATopicThatIsMadeAgainFromItsStart(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	g := start(t, Config{Work: []Work{{topic, anyPort}}})
	pull := dial(t, g, zmq4.Pull)
	for _, values := range [][]string{numbered(10, 0), numbered(25, 1)} {
		write(t, topic, values...)
		for _, value := range values {
			pull.expect("%s||%s", topic, value)
		}
		remake(t, g, topic)
	}
}
