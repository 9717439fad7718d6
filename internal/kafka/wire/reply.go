package wire

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// Parts below copyBelow are copied together, which is cheaper than giving
	// each to the kernel.
	copyBelow    = 2 << 10
	scratchBytes = 128 << 10
	// maxVector is small since the runtime keeps a socket's vector for good.
	maxVector = 128
	// splicedPartBytes is about what a Body keeps on the heap for each part.
	splicedPartBytes = 128
	// maxKeptReply keeps a pooled Reply within a connection's allowance.
	maxKeptReply = allowance
)

var errUnencodable = errors.New("the response has a field too long for the protocol")

// Body is a response, without its header, that encodes itself.
type Body interface {
	AppendTo(*Reply)
	// Release is called once, when the spliced parts are no longer read.
	Release()
}

type message struct{ response kmsg.Response }

func (m message) AppendTo(r *Reply) { r.Bytes = m.response.AppendTo(r.Bytes) }
func (m message) Release()          {}

// Reply gathers responses for one write.
type Reply struct {
	Bytes []byte // append to it

	splices                  []splice
	parts, spliced, copyable int // totals over splices: parts, bytes, and bytes in small parts
	vector                   net.Buffers
}

// A splice is sent before Bytes[at:].
type splice struct {
	at    int
	parts [][]byte
}

var replies = sync.Pool{New: func() any { return new(Reply) }}

// Splice sends parts after what has been appended so far, from where they lie.
func (r *Reply) Splice(parts [][]byte) {
	if len(parts) == 0 {
		return
	}
	r.splices = append(r.splices, splice{at: len(r.Bytes), parts: parts})
	r.parts += len(parts)
	for _, part := range parts {
		r.spliced += len(part)
		if len(part) < copyBelow {
			r.copyable += len(part)
		}
	}
}

// addFrame returns the part of Bytes that the body has appended, and the size of the whole frame.
func (r *Reply) addFrame(correlationID int32, taggedHeader bool, body Body) (encoded []byte, size int, err error) {
	start, splicedBefore := len(r.Bytes), r.spliced
	r.Bytes = binary.BigEndian.AppendUint32(r.Bytes, 0)
	r.Bytes = binary.BigEndian.AppendUint32(r.Bytes, uint32(correlationID))
	if taggedHeader {
		r.Bytes = append(r.Bytes, 0)
	}
	bodyAt := len(r.Bytes)
	body.AppendTo(r)
	size = len(r.Bytes) - start - sizeBytes + r.spliced - splicedBefore
	if r.Bytes == nil || size > math.MaxInt32 { // nil is how kmsg refuses
		return nil, 0, errUnencodable
	}
	binary.BigEndian.PutUint32(r.Bytes[start:], uint32(size))
	return r.Bytes[bodyAt:], size, nil
}

func (r *Reply) scratchBytes(encrypted bool) int {
	copied := r.copyable
	if encrypted {
		copied = r.spliced
	}
	return bufferBytes(min(len(r.Bytes)+copied, scratchBytes))
}

// heapBytes estimates what writing the reply keeps alive.
func (r *Reply) heapBytes(encrypted bool) int {
	if len(r.splices) == 0 {
		return cap(r.Bytes)
	}
	return cap(r.Bytes) + r.scratchBytes(encrypted) + r.parts*splicedPartBytes
}

func (r *Reply) writeTo(socket io.Writer, encrypted bool) error {
	if len(r.splices) == 0 {
		_, err := socket.Write(r.Bytes)
		return err
	}
	scratch := newBuffer(r.scratchBytes(encrypted))
	defer scratch.recycle()
	if r.vector == nil {
		r.vector = make(net.Buffers, 0, maxVector)
	}
	g := gatherer{socket: socket, scratch: scratch.bytes[:0], vector: r.vector, copyBelow: copyBelow}
	if encrypted { // TLS has no vectored write, and would make a system call of each part
		g.copyBelow = tlsRecordBytes
	}
	sent := 0
	for _, s := range r.splices {
		g.add(r.Bytes[sent:s.at])
		sent = s.at
		for _, part := range s.parts {
			g.add(part)
		}
	}
	g.add(r.Bytes[sent:])
	g.flush()
	return g.err
}

func (r *Reply) recycle() {
	if cap(r.Bytes) > maxKeptReply {
		return
	}
	clear(r.splices)
	clear(r.vector[:cap(r.vector)])
	*r = Reply{Bytes: r.Bytes[:0], splices: r.splices[:0], vector: r.vector}
	replies.Put(r)
}

// A gatherer turns many parts into few vectored writes.
type gatherer struct {
	socket    io.Writer
	copyBelow int
	vector    net.Buffers
	scratch   []byte // the small parts since the last write
	listed    int    // how much of scratch is in vector
	err       error
}

func (g *gatherer) add(part []byte) {
	small := len(part) < g.copyBelow
	if small && len(part) > cap(g.scratch)-len(g.scratch) || len(g.vector)+3 > maxVector {
		g.flush()
	}
	switch {
	case g.err != nil:
	case small:
		g.scratch = append(g.scratch, part...)
	default:
		g.listScratch()
		g.vector = append(g.vector, part)
	}
}

func (g *gatherer) listScratch() {
	if len(g.scratch) > g.listed {
		g.vector = append(g.vector, g.scratch[g.listed:])
		g.listed = len(g.scratch)
	}
}

func (g *gatherer) flush() {
	g.listScratch()
	if unsent := g.vector; g.err == nil {
		_, g.err = unsent.WriteTo(g.socket)
	}
	g.vector, g.scratch, g.listed = g.vector[:0], g.scratch[:0], 0
}
