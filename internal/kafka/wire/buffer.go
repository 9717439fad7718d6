package wire

import (
	"math/bits"
	"sync"

	"github.com/raftwood/raftwood/internal/base/capacity"
)

// Buffers from 512 B to 8 MiB are pooled by powers of two. Larger ones are
// rare, and are made to measure.
const (
	minBufferShift = 9
	maxBufferShift = 23
)

var bufferPools [maxBufferShift + 1]sync.Pool

type buffer struct {
	bytes []byte // always at full capacity
}

func bufferShift(size int) int { return max(bits.Len(uint(size-1)), minBufferShift) }

// bufferBytes returns the length of a buffer that holds size > 0 bytes.
func bufferBytes(size int) int {
	if shift := bufferShift(size); shift <= maxBufferShift {
		return 1 << shift
	}
	return size
}

// pooledBuffer returns a buffer for size bytes, or nil if it would have to allocate.
func pooledBuffer(size int) *buffer {
	shift := bufferShift(size)
	if shift > maxBufferShift {
		return nil
	}
	b, _ := bufferPools[shift].Get().(*buffer)
	return b
}

func newBuffer(size int) *buffer {
	if b := pooledBuffer(size); b != nil {
		return b
	}
	capacity.Process().MakeRoom(size)
	return &buffer{bytes: make([]byte, bufferBytes(size))}
}

func (b *buffer) recycle() {
	if shift := bufferShift(len(b.bytes)); shift <= maxBufferShift {
		bufferPools[shift].Put(b)
	}
}
