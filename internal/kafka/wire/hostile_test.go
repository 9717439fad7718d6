package wire

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

var hugeVarint = []byte{0xff, 0xff, 0xff, 0xff, 0x07}

// produceStart is the header's tags, a null transactional id, acks and timeout, at version 9.
var produceStart = []byte{0, 0, 0, 1, 0, 0, 0, 0}

// array is a compact array of n copies of element.
func array(n int, element ...byte) []byte {
	return append(binary.AppendUvarint(nil, uint64(n+1)), bytes.Repeat(element, n)...)
}

func badFrames() map[string][]byte {
	return map[string][]byte{
		"empty":               {0, 0, 0, 0},
		"negative size":       {0xff, 0xff, 0xff, 0xff},
		"HTTP":                []byte("GET / HTTP/1.1\r\n\r\n"),
		"TLS":                 {0x16, 3, 1, 2, 0, 1},
		"short header":        rawFrame(9, kmsg.Heartbeat, 1),
		"produce too large":   rawFrame(maxProduceBytes+1, kmsg.Produce, 9),
		"request too large":   rawFrame(maxRequestBytes+1, kmsg.Heartbeat, 1),
		"unknown key":         honestFrame(999, 0),
		"negative key":        honestFrame(-1, 0),
		"unserved key":        honestFrame(kmsg.Metadata, 0, 0, 0, 0, 0),
		"version too old":     wiretest.Frame(&kmsg.HeartbeatRequest{Version: 0}, 0),
		"version too new":     wiretest.Frame(&kmsg.ProduceRequest{Version: 12}, 0),
		"negative version":    honestFrame(kmsg.ApiVersions, -1),
		"long client id":      {0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 0, 0x7f, 0xff},
		"no body":             honestFrame(kmsg.Heartbeat, 1),
		"no produce body":     honestFrame(kmsg.Produce, 3),
		"header tag count":    honestFrame(kmsg.Heartbeat, 4, hugeVarint...),
		"string length":       honestFrame(kmsg.Heartbeat, 4, append([]byte{0}, hugeVarint...)...),
		"topic count":         honestFrame(kmsg.Produce, 9, slices.Concat(produceStart, hugeVarint)...),
		"partition count":     honestFrame(kmsg.Produce, 9, slices.Concat(produceStart, []byte{2, 1}, hugeVarint)...),
		"body tag count":      honestFrame(kmsg.Produce, 9, slices.Concat(produceStart, []byte{1}, hugeVarint)...),
		"handler panics":      wiretest.Frame(heartbeat("panic"), 0),
		"handler returns nil": wiretest.Frame(heartbeat("nil"), 0),
		"produce panics":      wiretest.Frame(produce("panic", 50_000), 0),
		"wait panics":         wiretest.Frame(produce("panic later", 50_000), 0),
	}
}

func TestBadRequestCostsOnlyItsConnection(t *testing.T) {
	f := start(t, nil)
	bystander := f.dial()
	before := memory()
	for name, frame := range badFrames() {
		t.Run(name, func(t *testing.T) {
			c := wiretest.Dial(t, f.listener.Addr().String())
			first := heartbeat("ok")
			c.Send(first)
			c.SendBytes(frame)
			wiretest.Receive[*kmsg.HeartbeatResponse](c, first)
			c.AwaitClose()
		})
		wiretest.Ask[*kmsg.HeartbeatResponse](bystander, heartbeat("ok"))
	}
	if allocated := memory().TotalAlloc - before.TotalAlloc; allocated > 4<<20 {
		t.Fatalf("refusing them allocated %d bytes", allocated)
	}
}

func TestNothingIsAllocatedForBytesThatNeverCome(t *testing.T) {
	const liars, sent = 50, 20 << 10
	f := start(t, nil)
	frame := rawFrame(maxProduceBytes, kmsg.Produce, 9, make([]byte, sent)...)
	before := memory()
	for range liars {
		f.dial().SendBytes(frame)
	}
	wait.For(t, "every buffer to grow", func() bool { return usedOf(f.produceBudget) == liars*(64<<10-allowance) })
	if each := (memory().TotalAlloc - before.TotalAlloc) / liars; each > 6*sent {
		t.Fatalf("%d bytes of a claimed %d made the server allocate %d", sent, maxProduceBytes, each)
	}
	f.assertServing(1 << 20)
}

func TestProduceThatWouldDecodeLargeIsRefusedUndecoded(t *testing.T) {
	f := start(t, nil)
	for name, body := range map[string][]byte{
		"topics":     append(array(1<<20, 1, 1, 0), 0),
		"partitions": slices.Concat([]byte{2, 1}, array(1<<19, 0, 0, 0, 0, 0, 0), []byte{0, 0}),
		"tags":       append(array(20_000, 1, 1, 1, 5, 0), 0),
	} {
		frame := honestFrame(kmsg.Produce, 9, slices.Concat(produceStart, body)...)
		if err := (&kmsg.ProduceRequest{Version: 9}).ReadFrom(frame[15:]); err != nil {
			t.Fatalf("%s: the request is not well formed: %v", name, err)
		}
		before := memory()
		c := f.dial()
		c.SendBytes(frame)
		c.AwaitClose()
		if allocated := int(memory().TotalAlloc - before.TotalAlloc); allocated > 4*len(frame) {
			t.Errorf("%s: %d bytes made the server allocate %d", name, len(frame), allocated)
		}
	}
}

func TestDecodedSizeIsBounded(t *testing.T) {
	crafted := &kmsg.FetchRequest{Version: 12, Topics: make([]kmsg.FetchRequestTopic, 1000)}
	for i := range crafted.Topics {
		crafted.Topics[i].UnknownTags.Set(5, nil)
	}
	f := start(t, nil)
	c := f.dial()
	c.Send(crafted)
	c.AwaitClose()

	// The densest and the largest requests that users bring still pass.
	names := &kmsg.MetadataRequest{Version: 9, Topics: slices.Repeat([]kmsg.MetadataRequestTopic{{Topic: kmsg.StringPtr("a")}}, 10_000)}
	body := names.AppendTo(nil)
	if _, err := decode(&kmsg.MetadataRequest{Version: 9}, body, maxDecodedBytes(len(body))); err != nil {
		t.Fatal(err)
	}
	wide := kmsg.NewPtrFetchRequest()
	wide.Version = 12
	wide.Topics = []kmsg.FetchRequestTopic{{Topic: "t", Partitions: slices.Repeat([]kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}, 30_000)}}
	c = f.dial()
	c.Send(wide)
	c.ReceiveBody(wide)
}

func TestLargeRequestsAreDecodedTogetherUpToALimit(t *testing.T) {
	large := kmsg.NewPtrFetchRequest()
	large.Version = 12
	large.Topics = []kmsg.FetchRequestTopic{{Topic: "t", Partitions: make([]kmsg.FetchRequestTopicPartition, 1000)}}
	size := int64(len(large.AppendTo(nil)))
	f := start(t, nil)
	if !f.decoding.TryAcquire(maxDecodingBytes - size) { // stands for decodes under way
		t.Fatal("a new server has no room")
	}
	c := f.dial()
	c.Send(large)
	c.ReceiveBody(large)

	if !f.decoding.TryAcquire(1) {
		t.Fatal("the request kept its room")
	}
	c.Send(large)
	wait.For(t, "the request to queue", func() bool { return !f.decoding.TryAcquire(0) })
	wiretest.Ask[*kmsg.ApiVersionsResponse](f.dial(), &kmsg.ApiVersionsRequest{})
	f.decoding.Release(1)
	c.ReceiveBody(large)
}

func TestResponseThatCannotBeEncodedClosesTheConnection(t *testing.T) {
	var r Reply
	tooLong := &kmsg.JoinGroupResponse{MemberID: strings.Repeat("x", 1<<15)}
	if _, _, err := r.addFrame(0, false, message{tooLong}); err != errUnencodable {
		t.Fatalf("got %v", err)
	}
}

// FuzzFraming checks that any input is answered with whole frames, ends its
// connection, and leaves nothing charged.
func FuzzFraming(f *testing.F) {
	for _, frame := range badFrames() {
		f.Add(frame[:min(len(frame), 200)])
	}
	var all []byte
	for _, req := range []kmsg.Request{produce("ok", 20), heartbeat("ok"), fetchParts(3), &kmsg.ApiVersionsRequest{Version: 9}, &kmsg.JoinGroupRequest{Version: 6}} {
		f.Add(wiretest.Frame(req, 1))
		all = append(all, wiretest.Frame(req, 1)...)
	}
	f.Add(all)
	server := start(f, nil)
	close(server.commit)
	f.Fuzz(func(t *testing.T, input []byte) {
		c := wiretest.Dial(t, server.listener.Addr().String())
		go func() { // the server may close first
			_, _ = c.Write(input)
			_ = c.Conn.(*net.TCPConn).CloseWrite()
		}()
		for {
			var size uint32
			if binary.Read(c, binary.BigEndian, &size) != nil {
				break
			}
			// A reset may cut a response short, but an orderly close may not.
			if n, err := io.CopyN(io.Discard, c, int64(size)); size < 4 || err == io.EOF {
				t.Fatalf("a response of %d bytes claims %d", n, size)
			}
		}
		wait.For(t, "the connection to end", func() bool { return server.connections.Load() == 0 })
		if used := usedOf(server.produceBudget) + usedOf(server.requestBudget); used != 0 {
			t.Fatalf("%d bytes are still charged", used)
		}
	})
}

// FuzzProduceOverhead holds the walk to kmsg: it must count all that kmsg decodes.
func FuzzProduceOverhead(f *testing.F) {
	req := produce("topic", 20)
	req.TransactionID = kmsg.StringPtr("id")
	req.Topics = append(req.Topics, req.Topics[0])
	req.Topics[1].UnknownTags.Set(7, []byte("tag"))
	for req.Version = 0; req.Version <= 11; req.Version++ {
		f.Add(uint8(req.Version), req.AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, version uint8, body []byte) {
		req := &kmsg.ProduceRequest{Version: int16(version % 12)}
		overhead, err := produceOverhead(req, body)
		if err != nil && err != errMalformed {
			return
		}
		decoded, decodeErr := decode(req, body, overhead+len(body))
		if err == nil && decodeErr != nil && decodeErr != errMalformed {
			t.Fatalf("the walk allows for %d bytes: %v", overhead, decodeErr)
		}
		if err != nil && req.ReadFrom(body) == nil && len(req.Topics) > 0 {
			t.Fatalf("the walk refuses what kmsg decodes to %d bytes", decoded)
		}
	})
}
