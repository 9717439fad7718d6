package mesh

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/bits"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/capacity"
)

// A frame is a header, a head and a body. The header, little-endian:
//
//	0  CRC-32C of the rest of the header and of the head
//	4  head length
//	8  body length
//	12 call id
//	20 kind
const headerBytes = 21

// MaxFrameBytes limits a frame's head and body together.
const MaxFrameBytes = 66 << 20

// kindPing is answered by the reading goroutine itself.
const kindPing = 0

// Kinds of frames that travel against the direction of the calls.
const (
	kindReply = 0
	kindError = 1
)

// writeTimeout ends a connection whose peer has stopped reading.
const writeTimeout = 15 * time.Second

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type frame struct {
	Message
	id     uint64
	buffer *[]byte
	huge   capacity.Huge // what buffer points to, unless that is pooled
}

// release recycles the memory behind Head and Body.
func (f *frame) release() {
	if f.huge != nil {
		f.huge.Free()
		return
	}
	pools[sizeClass(cap(*f.buffer))].Put(f.buffer)
}

// pools holds buffers whose capacity is two to the power of the index.
var pools [28]sync.Pool

func sizeClass(size int) int { return bits.Len(uint(max(size, 256) - 1)) }

type frameReader struct {
	in     *bufio.Reader
	header [headerBytes]byte
}

func newFrameReader(in io.Reader) *frameReader {
	return &frameReader{in: bufio.NewReaderSize(in, 16<<10)}
}

// next reads a header, and returns the size of what follows it.
func (r *frameReader) next() (int, error) {
	if _, err := io.ReadFull(r.in, r.header[:]); err != nil {
		return 0, err
	}
	size := int64(binary.LittleEndian.Uint32(r.header[4:])) + int64(binary.LittleEndian.Uint32(r.header[8:]))
	if size > MaxFrameBytes {
		return 0, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, MaxFrameBytes)
	}
	return int(size), nil
}

// kind returns that of the frame that next announced.
func (r *frameReader) kind() uint8 { return r.header[20] }

// rest reads the frame that next announced.
func (r *frameReader) rest(size int) (frame, error) {
	f := frame{id: binary.LittleEndian.Uint64(r.header[12:])}
	var err error
	if size <= capacity.HugeBytes {
		f.buffer, err = readPooled(r.in, size)
	} else if f.huge, err = capacity.NewHuge(size); err == nil {
		f.buffer = new([]byte(f.huge))
		_, err = io.ReadFull(r.in, f.huge)
	}
	if err != nil {
		f.huge.Free()
		return frame{}, err
	}
	headBytes := binary.LittleEndian.Uint32(r.header[4:])
	f.Message = Message{Kind: r.kind(), Head: (*f.buffer)[:headBytes:headBytes], Body: (*f.buffer)[headBytes:size:size]}
	if frameSum(r.header[:], f.Head) != binary.LittleEndian.Uint32(r.header[:]) {
		f.release()
		return frame{}, errors.New("a frame has a bad checksum")
	}
	return f, nil
}

func frameSum(header, head []byte) uint32 {
	return crc32.Update(crc32.Checksum(header[4:headerBytes], castagnoli), castagnoli, head)
}

// readPooled reads size bytes. Without a buffer to reuse, it allocates in step
// with the bytes that arrive, not with the size that was announced.
func readPooled(in io.Reader, size int) (*[]byte, error) {
	class := sizeClass(size)
	if buffer, ok := pools[class].Get().(*[]byte); ok {
		_, err := io.ReadFull(in, (*buffer)[:size])
		return buffer, err
	}
	var have []byte
	step := class
	for step > 16 {
		step -= 3 // so that the last copy is of an eighth
	}
	for ; ; step += 3 {
		buffer := make([]byte, 1<<step)
		end := min(size, len(buffer))
		if _, err := io.ReadFull(in, buffer[copy(buffer, have):end]); err != nil {
			return nil, err
		}
		if step == class {
			return &buffer, nil
		}
		have = buffer
	}
}

// frameWriter lets many goroutines write whole frames to one connection.
type frameWriter struct {
	conn  net.Conn
	first atomic.Pointer[[]byte] // a whole frame that goes before all that wait
	turn  chan struct{}          // holds a token while the fields below are in use

	header [headerBytes]byte
	pieces [][]byte
}

func newFrameWriter(conn net.Conn) *frameWriter {
	return &frameWriter{conn: conn, turn: make(chan struct{}, 1)}
}

// write sends a frame. A failed write closes the
// connection, since part of the frame may have left.
func (w *frameWriter) write(ctx context.Context, id uint64, kind uint8, head []byte, body [][]byte) error {
	bodyBytes := 0
	for _, piece := range body {
		bodyBytes += len(piece)
	}
	if size := len(head) + bodyBytes; size > MaxFrameBytes {
		return fmt.Errorf("a frame of %d bytes is over the limit of %d", size, MaxFrameBytes)
	}
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn; w.flushFirst() }()
	case <-ctx.Done():
		return ctx.Err()
	}
	putHeader(w.header[:], id, kind, head, bodyBytes)
	w.pieces = w.pieces[:0]
	if first := w.first.Swap(nil); first != nil {
		w.pieces = append(w.pieces, *first)
	}
	w.pieces = append(append(w.pieces, w.header[:], head), body...)
	defer clear(w.pieces)
	return w.send(w.pieces)
}

// writeFirst sends a ping or its answer ahead of the frames that wait for their turn, and
// in place of an earlier one that has not left. It does not wait for another writer.
func (w *frameWriter) writeFirst(id uint64, kind uint8, head []byte) {
	whole := append(make([]byte, headerBytes, headerBytes+len(head)), head...)
	putHeader(whole, id, kind, head, 0)
	w.first.Store(&whole)
	w.flushFirst()
}

func (w *frameWriter) flushFirst() {
	for w.first.Load() != nil {
		select {
		case w.turn <- struct{}{}:
		default:
			return // whoever has the turn sends it
		}
		if first := w.first.Swap(nil); first != nil {
			_ = w.send(net.Buffers{*first}) // the reader finds the connection closed
		}
		<-w.turn
	}
}

func (w *frameWriter) send(pieces net.Buffers) error {
	_ = w.conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	err := writePieces(w.conn, pieces)
	if err != nil {
		hangUp(w.conn)
	}
	return err
}

func putHeader(header []byte, id uint64, kind uint8, head []byte, bodyBytes int) {
	binary.LittleEndian.PutUint32(header[4:], uint32(len(head)))
	binary.LittleEndian.PutUint32(header[8:], uint32(bodyBytes))
	binary.LittleEndian.PutUint64(header[12:], id)
	header[20] = kind
	binary.LittleEndian.PutUint32(header, frameSum(header, head))
}
