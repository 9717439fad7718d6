package mesh

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/bits"
	"sync"

	"github.com/raftwood/raftwood/internal/base/capacity"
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

func putHeader(header []byte, id uint64, kind uint8, head []byte, bodyBytes int) {
	binary.LittleEndian.PutUint32(header[4:], uint32(len(head)))
	binary.LittleEndian.PutUint32(header[8:], uint32(bodyBytes))
	binary.LittleEndian.PutUint64(header[12:], id)
	header[20] = kind
	binary.LittleEndian.PutUint32(header, frameSum(header, head))
}
