package wire

import (
	"bytes"
	"encoding/binary"
	"net"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func TestAPIVersions(t *testing.T) {
	c := start(t, nil).dial()
	for _, version := range []int16{6, 100} {
		req := &kmsg.ApiVersionsRequest{Version: version}
		c.Send(req)
		want := []byte{0, byte(kerr.UnsupportedVersion.Code), 0, 0, 0, 1, 0, 18, 0, 0, 0, 5}
		if got := c.ReceiveBody(req); !bytes.Equal(got, want) {
			t.Fatalf("version %d got %v, want %v", version, got, want)
		}
	}
	want := [][3]int16{{0, 0, 11}, {1, 4, 12}, {11, 0, 9}, {12, 1, 4}, {18, 0, 5}}
	for version := range int16(6) {
		var got [][3]int16
		for _, k := range wiretest.Ask[*kmsg.ApiVersionsResponse](c, &kmsg.ApiVersionsRequest{Version: version}).ApiKeys {
			got = append(got, [3]int16{k.ApiKey, k.MinVersion, k.MaxVersion})
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("version %d lists %v, want %v", version, got, want)
		}
	}
}

func TestHandlerKnowsItsClientAndOwnsItsRequest(t *testing.T) {
	f := start(t, nil)
	c := f.dial()
	for version := range int16(10) {
		req := &kmsg.JoinGroupRequest{Version: version, Protocols: []kmsg.JoinGroupRequestProtocol{{Metadata: pattern(100, uint32(version))}}}
		if resp := wiretest.Ask[*kmsg.JoinGroupResponse](c, req); resp.MemberID != wiretest.ClientID || resp.LeaderID != "127.0.0.1" {
			t.Fatalf("version %d came from %q at %q", version, resp.MemberID, resp.LeaderID)
		}
	}
	if !bytes.Equal(*f.retained.Load(), pattern(100, 0)) {
		t.Fatal("later requests overwrote the first")
	}
}

func TestProducesOverlapUpToABound(t *testing.T) {
	for name, test := range map[string]struct{ recordBytes, overlap int }{
		"count": {100, maxPipelined},
		"bytes": {3 << 20, 4},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, nil)
			c := f.dial()
			var reqs []*kmsg.ProduceRequest
			var frames []byte
			for i := range test.overlap + 3 {
				reqs = append(reqs, produce("hold", test.recordBytes))
				frames = append(frames, wiretest.Frame(reqs[i], int32(i))...)
			}
			go func() { _, _ = c.Write(frames) }() // a failure shows as missing responses
			f.await("produces", &f.started, test.overlap)
			if got := wiretest.Ask[*kmsg.HeartbeatResponse](f.dial(), heartbeat("ok")).ThrottleMillis; int(got) != test.overlap {
				t.Fatalf("%d produces overlap, want %d", got, test.overlap)
			}
			close(f.commit)
			for _, req := range reqs {
				assertProduced(t, c, req)
			}
		})
	}
}

func TestRequestsTakeEffectInOrder(t *testing.T) {
	f := start(t, nil)
	c := f.dial()
	first, silent, between, last := produce("ok", 10), produce("ok", 10), heartbeat("hold"), produce("ok", 10)
	silent.Acks = 0
	c.Send(first, silent, between, last)
	assertProduced(t, c, first) // not held back behind the blocked handler
	c.Skip()
	f.await("blocked handlers", &f.blocked, 1)
	close(f.commit)
	if got := wiretest.Receive[*kmsg.HeartbeatResponse](c, between).ThrottleMillis; got != 2 {
		t.Fatalf("the handler ran with %d produces started, want 2", got)
	}
	assertProduced(t, c, last)
}

type countingListener struct {
	net.Listener
	f *fixture
}

type countingConn struct {
	net.Conn
	f *fixture
}

func (l countingListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	return countingConn{c, l.f}, err
}

func (c countingConn) Write(p []byte) (int, error) {
	c.f.writes.Add(1)
	return c.Conn.Write(p)
}

func TestReadyResponsesShareAWrite(t *testing.T) {
	f := startOn(t, nil, func(f *fixture, l net.Listener) net.Listener { return countingListener{l, f} })
	c := f.dial()
	ready, held := produce("ok", 10), produce("hold", 10)
	c.Send(ready)
	c.Send(slices.Repeat([]kmsg.Request{held}, 50)...)
	assertProduced(t, c, ready) // not held back for one that is not ready
	f.await("produces", &f.started, 51)
	close(f.commit)
	for range 50 {
		assertProduced(t, c, held)
	}
	// The last may have been started but not yet queued.
	if got := f.writes.Load(); got > 3 {
		t.Fatalf("51 responses took %d writes", got)
	}
}

func TestFailureAtAcksZeroClosesAfterEarlierResponses(t *testing.T) {
	c := start(t, nil).dial()
	first := produce("ok", 10)
	c.Send(first, produce("fail", 10))
	assertProduced(t, c, first)
	c.AwaitClose()
}

// closeWatcher calls closing before it closes.
type closeWatcher struct {
	net.Listener
	closing func()
}

func (l closeWatcher) Close() error {
	l.closing()
	return l.Listener.Close()
}

func TestClientsAreServedForAsLongAsTheyCanConnect(t *testing.T) {
	startOn(t, nil, func(f *fixture, l net.Listener) net.Listener {
		return closeWatcher{l, func() {
			c, req := f.dial(), produce("ok", 10)
			defer c.Close()
			c.Send(req)
			assertProduced(t, c, req)
		}}
	})
}

func TestAllThatWasSentBeforeClosingIsProduced(t *testing.T) {
	f := start(t, nil)
	c := f.dial()
	req := produce("hold", 100)
	req.Acks = 0
	c.Send(slices.Repeat([]kmsg.Request{req}, 2*maxPipelined)...)
	c.Close()
	f.await("produces", &f.started, maxPipelined)

	// Once this later hang-up has been noticed, so has the producer's.
	other := f.dial()
	other.Send(heartbeat("hold"), heartbeat("ok"))
	f.await("blocked handlers", &f.blocked, 1)
	other.Close()
	f.await("blocked handlers", &f.blocked, 0)

	close(f.commit)
	f.await("produces", &f.finished, 2*maxPipelined)
}

func TestRetainedRecordsAreNeverReused(t *testing.T) {
	f := start(t, nil)
	c := f.dial()
	kept := produce("retain", 3000)
	wiretest.Ask[*kmsg.ProduceResponse](c, kept)
	for range 100 {
		wiretest.Ask[*kmsg.ProduceResponse](c, produce("ok", 3000))
	}
	if !bytes.Equal(*f.retained.Load(), recordsOf(kept)) {
		t.Fatal("later requests overwrote retained records")
	}
}

func TestFramesOfEverySizeArriveIntact(t *testing.T) {
	c := start(t, nil).dial()
	for _, size := range []int{0, 480, readBufferBytes, firstChunk, 70_000, 1 << 20, 9 << 20} {
		for version := int16(8); version <= 9; version++ { // the second may come from the pool
			req := produce("ok", size)
			req.Version = version
			c.Send(req)
			assertProduced(t, c, req)
		}
	}
}

func TestSplicedBody(t *testing.T) {
	f := start(t, nil)
	c := f.dial()
	counts := []int{0, 1, 7, 3000}
	for _, parts := range counts {
		var want []byte
		for i := range parts {
			if i%500 == 0 {
				want = binary.BigEndian.AppendUint32(want, uint32(i))
			}
			want = append(want, spliced{}.part(i)...)
		}
		req := fetchParts(int32(parts))
		c.Send(req)
		if got := c.ReceiveBody(req); !bytes.Equal(got, append(want, "end"...)) {
			t.Fatalf("%d parts came as %d other bytes", parts, len(got))
		}
	}
	f.await("releases", &f.released, len(counts))
}

func TestBlockedHandlerEndsWithItsConnection(t *testing.T) {
	for name, reqs := range map[string][]kmsg.Request{
		"alone":               {heartbeat("hold")},
		"with unread request": {heartbeat("hold"), produce("ok", 10_000)},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, nil)
			c := f.dial()
			c.Send(reqs...)
			f.await("blocked handlers", &f.blocked, 1)
			c.Close()
			f.await("connections", &f.connections, 0)
		})
	}
}

func TestCloseEndsHandlersAndConnections(t *testing.T) {
	f := start(t, nil)
	blocked, producing, idle := f.dial(), f.dial(), f.dial()
	blocked.Send(heartbeat("hold"))
	producing.Send(produce("hold", 10), produce("hold", 10))
	wait.For(t, "the handlers", func() bool { return f.blocked.Load() == 1 && f.started.Load() == 2 && f.connections.Load() == 3 })
	if err := f.Close(); err != nil || f.blocked.Load() != 0 || f.finished.Load() != 2 {
		t.Fatalf("Close gave %v with %d handlers blocked and %d of 2 produces finished", err, f.blocked.Load(), f.finished.Load())
	}
	idle.AwaitClose()
}

func BenchmarkProduce(b *testing.B) {
	const depth = 5
	c := start(b, nil).dial()
	req := produce("ok", 16<<10)
	frames := bytes.Repeat(wiretest.Frame(req, 0), depth)
	c.Send(req)
	responses := make([]byte, depth*(len(c.ReceiveBody(req))+9))
	b.SetBytes(int64(len(frames)))
	b.ReportAllocs()
	for b.Loop() {
		c.SendBytes(frames)
		if err := binary.Read(c, binary.BigEndian, responses); err != nil {
			b.Fatal(err)
		}
	}
}
