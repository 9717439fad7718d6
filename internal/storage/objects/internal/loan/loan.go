// Package loan lends a caller's buffer to work that may outlive the call, such as a
// write to a file system that hangs, or an HTTP request that was given up.
package loan

import (
	"errors"
	"io"
	"sync"
)

var errEnded = errors.New("the call has been given up")

// Buffer reads or fills a slice from its start, and never touches it after End.
type Buffer struct {
	mu    sync.Mutex
	rest  []byte
	ended bool
}

// Of lends data.
func Of(data []byte) *Buffer { return &Buffer{rest: data} }

// End takes the slice back.
func (b *Buffer) End() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rest, b.ended = nil, true
}

func (b *Buffer) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended {
		return 0, errEnded
	}
	if len(b.rest) == 0 {
		return 0, io.EOF
	}
	n := copy(p, b.rest)
	b.rest = b.rest[n:]
	return n, nil
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended {
		return 0, errEnded
	}
	n := copy(b.rest, p)
	if b.rest = b.rest[n:]; n < len(p) {
		return n, io.ErrShortWrite
	}
	return n, nil
}
