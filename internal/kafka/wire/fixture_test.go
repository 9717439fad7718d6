package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a server whose handlers do what a request's topic or group says.
type fixture struct {
	*Server
	t        testing.TB
	handlers *Mux
	commit   chan struct{} // closed to let "hold" requests go on

	started, finished atomic.Int64 // produces
	blocked           atomic.Int64 // heartbeats, at present
	released          atomic.Int64 // bodies
	writes            atomic.Int64 // on all connections, if counted
	retained          atomic.Pointer[[]byte]
}

func start(t testing.TB, adjust func(*limits)) *fixture {
	return startOn(t, adjust, func(_ *fixture, l net.Listener) net.Listener { return l })
}

// startOn lets wrap also add to the fixture's mux.
func startOn(t testing.TB, adjust func(*limits), wrap func(*fixture, net.Listener) net.Listener) *fixture {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	lim := defaultLimits
	if adjust != nil {
		adjust(&lim)
	}
	f := &fixture{t: t, commit: make(chan struct{})}
	m := NewMux()
	f.handlers = m
	HandleProduce(m, 0, 11, f.produce)
	Handle(m, 1, 4, f.heartbeat)
	Handle(m, 0, 9, func(_ context.Context, c Client, req *kmsg.JoinGroupRequest) kmsg.Response {
		if len(req.Protocols) > 0 {
			f.retained.CompareAndSwap(nil, &req.Protocols[0].Metadata)
		}
		return &kmsg.JoinGroupResponse{MemberID: c.ID, LeaderID: c.Host}
	})
	HandleBody(m, 4, 12, func(_ context.Context, _ Client, req *kmsg.FetchRequest) Body {
		return spliced{f, min(max(int(req.MinBytes), 0), 1<<16)}
	})
	f.Server = serve(wrap(f, l), m, nil, lim)
	t.Cleanup(func() {
		if err := f.Close(); err != nil {
			t.Error(err)
		}
		for _, b := range []*budget{f.produceBudget, f.requestBudget} {
			if used := usedOf(b); used != 0 || len(b.debtors) > 0 || b.privilege != nil {
				t.Errorf("after Close, %d accounts hold %d bytes, and the privilege is %v", len(b.debtors), used, b.privilege)
			}
		}
		if f.unsent.bytes != 0 || f.started.Load() != f.finished.Load() {
			t.Errorf("after Close, %d bytes are unsent, and %d of %d produces were waited for", f.unsent.bytes, f.finished.Load(), f.started.Load())
		}
	})
	return f
}

func (f *fixture) dial() *wiretest.Conn { return wiretest.Dial(f.t, f.listener.Addr().String()) }

func (f *fixture) await(what string, counter *atomic.Int64, want int) {
	f.t.Helper()
	wait.For(f.t, strconv.Itoa(want)+" "+what, func() bool { return counter.Load() == int64(want) })
}

// assertServing checks both kinds of request on a new connection.
func (f *fixture) assertServing(recordBytes int) {
	f.t.Helper()
	c := f.dial()
	defer c.Close()
	req := produce("ok", recordBytes)
	c.Send(req)
	assertProduced(f.t, c, req)
	wiretest.Ask[*kmsg.HeartbeatResponse](c, heartbeat("ok"))
}

func (f *fixture) heartbeat(ctx context.Context, _ Client, req *kmsg.HeartbeatRequest) kmsg.Response {
	switch req.Group {
	case "panic":
		panic("asked for")
	case "nil":
		return nil
	case "hold":
		f.blocked.Add(1)
		defer f.blocked.Add(-1)
		select {
		case <-f.commit:
		case <-ctx.Done():
		}
	}
	return &kmsg.HeartbeatResponse{ThrottleMillis: int32(f.started.Load())}
}

type fakeWrite struct {
	*fixture
	req     *kmsg.ProduceRequest
	topic   string
	records []byte
}

func (f *fixture) produce(_ context.Context, _ Client, req *kmsg.ProduceRequest) Pending {
	w := fakeWrite{fixture: f, req: req}
	if len(req.Topics) > 0 && len(req.Topics[0].Partitions) > 0 {
		w.topic, w.records = req.Topics[0].Topic, req.Topics[0].Partitions[0].Records
	}
	if w.topic == "panic" {
		panic("asked for")
	}
	f.started.Add(1)
	return w
}

func (w fakeWrite) Ready() bool {
	select {
	case <-w.commit:
		return true
	default:
		return w.topic != "hold"
	}
}

// Wait answers with the records' checksum, which shows that they are still intact.
func (w fakeWrite) Wait(ctx context.Context) Outcome {
	defer w.finished.Add(1)
	switch w.topic {
	case "panic later":
		panic("asked for")
	case "fail":
		return Outcome{Err: errors.New("asked for")}
	case "retain":
		w.retained.Store(&w.records)
	case "hold":
		select {
		case <-w.commit:
		case <-ctx.Done():
		}
	}
	if w.req.Acks == 0 {
		return Outcome{}
	}
	return Outcome{Response: &kmsg.ProduceResponse{ThrottleMillis: int32(crc32.ChecksumIEEE(w.records))}, Retained: w.topic == "retain"}
}

var mapped = pattern(64<<10, 1)

// spliced is a body of parts on either side of copyBelow.
type spliced struct {
	*fixture
	parts int
}

func (s spliced) part(i int) []byte {
	sizes := []int{70, copyBelow - 1, copyBelow, 1, 9000, 0, 1500}
	return mapped[i%1000:][:sizes[i%len(sizes)]]
}

func (s spliced) AppendTo(r *Reply) {
	for i := 0; i < s.parts; i += 500 {
		r.Bytes = binary.BigEndian.AppendUint32(r.Bytes, uint32(i))
		var parts [][]byte
		for j := i; j < min(i+500, s.parts); j++ {
			parts = append(parts, s.part(j))
		}
		r.Splice(parts)
	}
	r.Bytes = append(r.Bytes, "end"...)
}

func (s spliced) Release() { s.released.Add(1) }

var seeds atomic.Uint32

func pattern(size int, seed uint32) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(uint32(i+i>>8) + seed)
	}
	return data
}

// produce returns a request whose records differ from the last one's.
func produce(topic string, recordBytes int) *kmsg.ProduceRequest {
	partitions := []kmsg.ProduceRequestTopicPartition{{Records: pattern(recordBytes, seeds.Add(1))}}
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: partitions}}}
}

func recordsOf(req *kmsg.ProduceRequest) []byte { return req.Topics[0].Partitions[0].Records }

func assertProduced(t testing.TB, c *wiretest.Conn, req *kmsg.ProduceRequest) {
	t.Helper()
	if got := wiretest.Receive[*kmsg.ProduceResponse](c, req).ThrottleMillis; got != int32(crc32.ChecksumIEEE(recordsOf(req))) {
		t.Fatalf("the handler saw other records than the %d bytes sent", len(recordsOf(req)))
	}
}

func heartbeat(group string) *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Version: 4, Group: group}
}

func fetchParts(parts int32) *kmsg.FetchRequest {
	return &kmsg.FetchRequest{Version: 4, MinBytes: parts}
}

// rawFrame has a null client id, and a size that may be a lie.
func rawFrame(size int, key kmsg.Key, version int16, rest ...byte) []byte {
	frame := binary.BigEndian.AppendUint32(nil, uint32(size))
	frame = binary.BigEndian.AppendUint16(frame, uint16(key))
	frame = binary.BigEndian.AppendUint16(frame, uint16(version))
	return append(append(frame, 0, 0, 0, 0, 0xff, 0xff), rest...)
}

func honestFrame(key kmsg.Key, version int16, rest ...byte) []byte {
	return rawFrame(minHeaderBytes+len(rest), key, version, rest...)
}

func usedOf(b *budget) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

func waitersOf(b *budget) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiters)
}

// memory collects twice, which empties the pools.
func memory() (stats runtime.MemStats) {
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats
}
