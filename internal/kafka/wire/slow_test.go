package wire

import (
	"context"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

const brief = 50 * time.Millisecond

// unreadable is a number of parts that no socket buffer holds.
const unreadable = 20_000

func TestIdleConnectionIsClosedButAWaitingOneIsNot(t *testing.T) {
	f := start(t, func(l *limits) { l.idle = 8 * brief })
	waiting, req := f.dial(), heartbeat("hold")
	waiting.Send(req)
	f.await("blocked handlers", &f.blocked, 1)
	f.dial().AwaitClose()
	close(f.commit)
	wiretest.Receive[*kmsg.HeartbeatResponse](waiting, req)
	waiting.AwaitClose()
}

func TestBegunFrameHasADeadline(t *testing.T) {
	f := start(t, func(l *limits) { l.frame = brief })
	frame := wiretest.Frame(produce("ok", 100_000), 0)
	for _, sent := range []int{1, 6, 20, len(frame) - 1} {
		c := f.dial()
		_, _ = c.Write(frame[:sent]) // the deadline may pass first
		c.AwaitClose()
	}
}

func TestUnreadResponseHasADeadline(t *testing.T) {
	f := start(t, func(l *limits) { l.write = brief })
	f.dial().Send(fetchParts(unreadable))
	f.await("releases", &f.released, 1)
	f.await("connections", &f.connections, 0)
}

func TestUnreadResponsesShareABoundedHeap(t *testing.T) {
	const consumers, fitting = 10, 3
	f := start(t, func(l *limits) { l.responseBytes = (fitting + 1) * unreadable * splicedPartBytes })
	for range consumers {
		f.dial().Send(fetchParts(unreadable))
	}
	f.await("releases", &f.released, consumers-fitting)
	f.await("connections", &f.connections, fitting)
	c, req := f.dial(), fetchParts(unreadable)
	c.Send(req)
	c.ReceiveBody(req)
}

func TestConnectionsAreCapped(t *testing.T) {
	f := start(t, func(l *limits) { l.connections = 2 })
	first, second := f.dial(), f.dial()
	f.await("connections", &f.connections, 2)
	f.dial().AwaitClose()
	wiretest.Ask[*kmsg.HeartbeatResponse](second, heartbeat("ok"))
	first.Close()
	f.await("connections", &f.connections, 1)
	f.assertServing(10)
}

func TestIdleConnectionsAreCheap(t *testing.T) {
	const connections = 400
	f := start(t, nil)
	before := memory()
	for range connections {
		c, large := f.dial(), fetchParts(20)
		c.Send(produce("ok", 50_000), large)
		c.ReceiveBody(produce("", 0))
		c.ReceiveBody(large)
	}
	after := memory()
	// This counts the clients' side too. Stacks vary with the race detector.
	heap, stack := int64(after.HeapAlloc-before.HeapAlloc)/connections, int64(after.StackInuse-before.StackInuse)/connections
	t.Logf("an idle connection takes %d bytes of heap and %d of stack", heap, stack)
	if heap > 6<<10 || stack > 16<<10 {
		t.Fail()
	}
}

func TestProducersFasterThanTheDiskWait(t *testing.T) {
	const producers, fitting = 12, 4
	f := start(t, func(l *limits) { l.produceBytes = 1 << 20 })
	f.produceBudget.mu.Lock()
	f.produceBudget.reserve = 1 << 20
	f.produceBudget.mu.Unlock()
	req := produce("hold", 500_000)
	frame := wiretest.Frame(req, 0)
	var conns []*wiretest.Conn
	for range producers {
		c := f.dial()
		conns = append(conns, c)
		go func() { _, _ = c.Write(frame) }() // a failure shows as a missing response
	}
	wait.For(t, "each to start or wait", func() bool { return int(f.started.Load())+waitersOf(f.produceBudget) == producers })
	if started, used := f.started.Load(), usedOf(f.produceBudget); started == 0 || started > fitting || used > 2<<20 {
		t.Fatalf("%d produces have started, and %d bytes are in use", started, used)
	}
	f.assertServing(1000) // small requests never wait
	close(f.commit)
	for _, c := range conns {
		assertProduced(t, c, req)
	}
}

func TestHalfReadFramesCannotDeadlock(t *testing.T) {
	f := start(t, func(l *limits) { l.produceBytes, l.stallTimeout = 256<<10, time.Hour })
	req := produce("ok", 2<<20)
	frame := wiretest.Frame(req, 0)
	var conns []*wiretest.Conn
	var halves sync.WaitGroup
	for range 8 {
		c := f.dial()
		conns = append(conns, c)
		c.SendBytes(frame[:20<<10])
	}
	wait.For(t, "the budget to run out", func() bool { return waitersOf(f.produceBudget) > 0 })
	for _, c := range conns {
		halves.Go(func() { _, _ = c.Write(frame[20<<10:]) }) // a failure shows as a missing response
	}
	for _, c := range conns {
		assertProduced(t, c, req)
	}
	halves.Wait()
}

func TestSlowSendersCannotStarveOthers(t *testing.T) {
	f := start(t, func(l *limits) { l.produceBytes, l.stallTimeout, l.frame = 1<<20, 5*brief, time.Hour })
	stalled := rawFrame(maxProduceBytes, kmsg.Produce, 9, make([]byte, 20<<10)...)
	for range 24 {
		f.dial().SendBytes(stalled)
	}
	wait.For(t, "the budget to run out", func() bool { return waitersOf(f.produceBudget) > 0 })
	f.assertServing(200_000)
}

func TestLongPollsCannotStarveOthers(t *testing.T) {
	f := start(t, func(l *limits) { l.requestBytes, l.stallTimeout = 64<<10, 5*brief })
	f.requestBudget.mu.Lock()
	f.requestBudget.reserve = 1 << 20
	f.requestBudget.mu.Unlock()
	large := heartbeat("hold")
	large.MemberID = string(make([]byte, 30_000))
	var polls sync.WaitGroup
	for range 6 {
		c := f.dial()
		c.Send(large)
		polls.Go(func() { _, _ = io.Copy(io.Discard, c) })
	}
	wait.For(t, "the budget to run out", func() bool { return waitersOf(f.requestBudget) > 0 })
	large.Group = "ok"
	wiretest.Ask[*kmsg.HeartbeatResponse](f.dial(), large)
	if err := f.Close(); err != nil {
		t.Fatal(err)
	}
	polls.Wait()
}

func TestWaiterThatGivesUpLetsTheNextIn(t *testing.T) {
	b := newBudget(100, 0, time.Hour)
	full, large, small := &account{budget: b}, &account{budget: b}, &account{budget: b}
	if err := full.take(t.Context(), allowance+90); err != nil {
		t.Fatal(err)
	}
	ctx, giveUp := context.WithCancel(t.Context())
	results := make(chan error)
	go func() { results <- large.take(ctx, allowance+50) }()
	wait.For(t, "the first waiter", func() bool { return waitersOf(b) == 1 })
	go func() { results <- small.take(t.Context(), allowance+10) }()
	wait.For(t, "the second waiter", func() bool { return waitersOf(b) == 2 })
	giveUp()
	if first, second := <-results, <-results; (first == nil) == (second == nil) || usedOf(b) != 100 {
		t.Fatalf("got %v and %v with %d bytes used", first, second, usedOf(b))
	}
}
