package mesh

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/raftwood/raftwood/internal/base/capacity"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var testCluster = ClusterID{1}

const (
	kindEcho  = 1
	kindHang  = 2
	kindStuck = 3
)

// unstick ends one call of kindStuck, which outlives its connection.
var stuck, unstick = make(chan struct{}), make(chan struct{})

// mutedConn drops what is written while muted, as a silent network would.
type mutedConn struct {
	net.Conn
	muted *atomic.Bool
}

func (c mutedConn) Write(p []byte) (int, error) {
	if c.muted.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// startPair connects brokers 1 and 2. muted silences what broker 1 sends.
func startPair(t *testing.T) (first, second *Mesh, muted *atomic.Bool) {
	muted = new(atomic.Bool)
	peers := map[int32]string{}
	var meshes []*Mesh
	var listeners []net.Listener
	for id := range int32(2) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		listeners, peers[id+1] = append(listeners, listener), listener.Addr().String()
	}
	for i, listener := range listeners {
		cfg := Config{
			ID: int32(i + 1), Listener: listener, Logger: slog.New(slog.DiscardHandler),
			Greeted: func(_ context.Context, greeting []byte) ([]byte, error) { return greeting, nil },
			Changed: func() {}, Displaced: func(int32) {},
			Introduce: func(int32) []byte { return nil }, Introduced: func(int32, []byte) error { return nil },
			Serve: func(ctx context.Context, _ int32, m Message) ([]byte, error) {
				if m.Kind == kindHang {
					<-ctx.Done()
				}
				if m.Kind == kindStuck {
					stuck <- struct{}{}
					<-unstick
				}
				return append(bytes.Clone(m.Head), m.Body...), nil
			},
		}
		if i == 0 {
			cfg.Dial = func(ctx context.Context, _ int32, addr string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
				return mutedConn{conn, muted}, err
			}
		}
		m := New(cfg)
		t.Cleanup(m.Close)
		m.Listen()
		m.Join(testCluster)
		m.SetPeers(peers)
		meshes = append(meshes, m)
	}
	wait.For(t, "the links", func() bool { return meshes[0].Alive(2) && meshes[1].Alive(1) })
	return meshes[0], meshes[1], muted
}

func TestCallsOfEverySize(t *testing.T) {
	m, _, _ := startPair(t)
	for _, size := range []int{0, 1, 255, 256, 257, 1 << 16, 1<<16 + 1, 5 << 20} {
		body := bytes.Repeat([]byte("abcdefg"), size/7+1)[:size]
		reply, err := m.Call(t.Context(), 2, Data, kindEcho, []byte("head"), body[:size/2], body[size/2:])
		if err != nil || !bytes.Equal(reply, append([]byte("head"), body...)) {
			t.Fatalf("size %d: %d bytes came back: %v", size, len(reply), err)
		}
	}
	if _, err := m.Call(t.Context(), 2, Data, kindEcho, nil, make([]byte, MaxFrameBytes+1)); err == nil || !m.Alive(2) {
		t.Errorf("an oversized call gave %v", err)
	}
}

func TestCloggedLaneHoldsUpNoOther(t *testing.T) {
	m, _, _ := startPair(t)
	for _, size := range []int{servingBytes, 1} { // the second is not even read
		if _, err := m.Send(t.Context(), 2, Data, kindHang, nil, make([]byte, size)); err != nil {
			t.Fatal(err)
		}
	}
	for _, lane := range []Lane{Control, Bulk} {
		if _, err := m.Call(t.Context(), 2, lane, kindEcho, nil); err != nil {
			t.Fatal(err)
		}
	}
}

func TestStuckCallsCountAcrossConnections(t *testing.T) {
	m, peer, muted := startPair(t)
	if _, err := m.Send(t.Context(), 2, Data, kindStuck, nil, make([]byte, servingBytes)); err != nil {
		t.Fatal(err)
	}
	<-stuck
	defer func() { unstick <- struct{}{} }()
	muted.Store(true)
	wait.For(t, "the failure", func() bool { return !m.Alive(2) })
	muted.Store(false)
	wait.For(t, "new connections", func() bool { return m.Alive(2) && peer.Alive(1) })
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := m.Call(ctx, 2, Data, kindEcho, nil); err == nil {
		t.Error("a new connection got a new budget")
	}
}

func TestOversizeCallsTakeTurnsInLittleMemory(t *testing.T) {
	m, peer, _ := startPair(t)
	peer.oversize.TryAcquire(oversizeCalls(capacity.Process()) - oversizeCalls(capacity.Limits{Memory: 512 << 20}))
	body := make([]byte, servingBytes+1)
	var senders sync.WaitGroup
	defer senders.Wait()
	for _, lane := range []Lane{Data, Bulk} {
		senders.Go(func() { _, _ = m.Send(t.Context(), 2, lane, kindStuck, nil, body) })
	}
	for range 2 {
		<-stuck
		if _, err := m.Call(t.Context(), 2, Control, kindEcho, nil); err != nil {
			t.Error(err)
		}
		select {
		case <-stuck:
			unstick <- struct{}{}
			unstick <- struct{}{}
			t.Fatal("two were served at once")
		case <-time.After(300 * time.Millisecond):
			unstick <- struct{}{}
		}
	}
}

func TestSilentPeerFailsAndReturns(t *testing.T) {
	m, _, muted := startPair(t)
	muted.Store(true)
	if _, err := m.Call(t.Context(), 2, Data, kindEcho, nil); err == nil {
		t.Fatal("a call that was dropped succeeded")
	}
	wait.For(t, "the failure", func() bool { return !m.Alive(2) })
	if _, err := m.Call(t.Context(), 2, Data, kindEcho, nil); !errors.Is(err, ErrUnreachable) || m.Mutual(2) {
		t.Errorf("a call to a failed peer gave %v", err)
	}
	muted.Store(false)
	if err := m.AwaitAlive(t.Context(), 2); err != nil {
		t.Fatal(err)
	}
}

func helloBytes(change func(*hello)) []byte {
	h := hello{Magic: magic, Version: protocolVersion, Lane: Bulk, Node: 1, Cluster: testCluster}
	change(&h)
	encoded, _ := binary.Append(nil, binary.LittleEndian, h)
	return encoded
}

func header(headBytes, bodyBytes uint32) []byte {
	h := make([]byte, headerBytes)
	binary.LittleEndian.PutUint32(h[4:], headBytes)
	binary.LittleEndian.PutUint32(h[8:], bodyBytes)
	return h
}

func TestBadInputClosesOnlyItsConnection(t *testing.T) {
	first, second, _ := startPair(t)
	good := helloBytes(func(*hello) {})
	for name, input := range map[string][]byte{
		"another protocol": bytes.Repeat([]byte("GET / HTTP/1.1\r\n"), 4),
		"another version":  helloBytes(func(h *hello) { h.Version++ }),
		"another cluster":  helloBytes(func(h *hello) { h.Cluster[1]++ }),
		"unknown broker":   helloBytes(func(h *hello) { h.Node = 9 }),
		"unknown lane":     helloBytes(func(h *hello) { h.Lane = lanes }),
		"huge frame":       append(bytes.Clone(good), header(1<<32-1, 1<<32-1)...),
		"bad checksum":     append(bytes.Clone(good), header(0, 0)...),
	} {
		conn, err := net.Dial("tcp", second.cfg.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		if _, err := conn.Write(input); err != nil {
			t.Fatal(err)
		}
		if reply, _ := io.ReadAll(conn); len(reply) > len(good) {
			t.Errorf("%s: got more than a hello: %q", name, reply)
		}
		_ = conn.Close()
	}
	wait.For(t, "a good call", func() bool {
		_, err := first.Call(t.Context(), 2, Bulk, kindEcho, nil)
		return err == nil
	})
}

func TestAnnouncedSizeIsNotAllocated(t *testing.T) {
	in := newFrameReader(bytes.NewReader(append(header(0, MaxFrameBytes), make([]byte, 1000)...)))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	size, err := in.next()
	if err == nil {
		_, err = in.rest(size)
	}
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, io.ErrUnexpectedEOF) || allocated > 1<<20 {
		t.Errorf("allocated %d bytes: %v", allocated, err)
	}
}

func FuzzFrames(f *testing.F) {
	whole := append(header(2, 1), "abc"...)
	binary.LittleEndian.PutUint32(whole, frameSum(whole, []byte("ab")))
	f.Add(whole)
	f.Add(header(1<<20, 5))
	f.Fuzz(func(t *testing.T, data []byte) {
		in := newFrameReader(bytes.NewReader(data))
		size, err := in.next()
		if err != nil {
			return
		}
		if frame, err := in.rest(size); err == nil && !bytes.HasPrefix(data[headerBytes:], append(frame.Head, frame.Body...)) {
			t.Error("the frame holds bytes that were not sent")
		}
	})
}
