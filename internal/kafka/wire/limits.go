package wire

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/capacity"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

const (
	// maxProduceBytes is Kafka's default, and has room for the largest batch.
	maxProduceBytes = 100 << 20
	// maxRequestBytes is for requests without records. It holds a fetch of
	// 30,000 partitions.
	maxRequestBytes = 1 << 20
	// maxGroupBytes is for SyncGroup, which carries the assignments of a whole group, and
	// for JoinGroup, so that too much metadata gets an error and not a reset. A redrive of
	// the largest dead letter fits too.
	maxGroupBytes = 16 << 20

	// A connection is not read while this much of it awaits an answer.
	maxPipelined      = 128
	maxPipelinedBytes = 16 << 20

	// readBufferBytes is all the buffer that an idle connection has. A small
	// request arrives in it whole; a large one is read past it.
	readBufferBytes = 2 << 10
)

// maxBytes returns the size of the largest request with a key.
func maxBytes(key int16) int {
	switch kmsg.Key(key) {
	case kmsg.Produce, backupmsg.LoadKey:
		return maxProduceBytes
	case kmsg.JoinGroup, kmsg.SyncGroup, queuemsg.RedriveKey:
		return maxGroupBytes
	}
	return maxRequestBytes
}

// limits holds the bounds that tests shrink.
type limits struct {
	connections int // more are closed on arrival
	strangers   int // connections that have yet to log in

	produceBytes  int // shared by produce requests, from first byte to result
	requestBytes  int // shared by all other requests, so that producers cannot hold up consumers
	responseBytes int // heap shared by responses that are being written

	login        time.Duration // to log in
	idle         time.Duration // between requests
	frame        time.Duration // to send a request, once begun
	write        time.Duration // to take a response
	stallTimeout time.Duration // after this long, a connection that keeps others from memory counts as slow
}

var defaultLimits = limits{
	connections:   16384,
	strangers:     1024,
	produceBytes:  128 << 20,
	requestBytes:  64 << 20,
	responseBytes: 128 << 20,
	login:         10 * time.Second,
	idle:          10 * time.Minute,
	frame:         time.Minute,
	write:         time.Minute,
	stallTimeout:  2 * time.Second,
}

// within shrinks the limits to what a process can afford.
func (l limits) within(process capacity.Limits) limits {
	l.connections = int(min(int64(l.connections), process.Clients()))
	l.strangers = min(l.strangers, l.connections/2)
	for _, bytes := range []*int{&l.produceBytes, &l.requestBytes, &l.responseBytes} {
		*bytes = int(process.Buffers(int64(*bytes)))
	}
	return l
}
