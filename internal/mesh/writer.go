package mesh

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

const (
	// writeTimeout ends a connection whose peer has stopped reading.
	writeTimeout = 15 * time.Second
	// Copying a frame of up to maxSharedFrameBytes costs less than a system call of its own.
	maxSharedFrameBytes = 8 << 10
	// maxSharedBytes bounds the frames that wait for one write.
	maxSharedBytes = 64 << 10
)

// frameWriter lets many goroutines write whole frames to one connection. A failed
// write closes the connection, since part of a frame may have left.
type frameWriter struct {
	conn  net.Conn
	first atomic.Pointer[[]byte] // a whole frame that goes before all that wait

	sharing sync.Mutex // guards shared, and is never held during a write
	shared  []byte     // whole frames that leave with the next write

	turn   chan struct{} // holds a token while the fields below are in use
	header [headerBytes]byte
	pieces [][]byte
	spare  []byte // the last buffer of shared frames
}

func newFrameWriter(conn net.Conn) *frameWriter {
	return &frameWriter{conn: conn, turn: make(chan struct{}, 1)}
}

func totalBytes(pieces [][]byte) (total int) {
	for _, piece := range pieces {
		total += len(piece)
	}
	return total
}

// write sends a frame, without copying it.
func (w *frameWriter) write(ctx context.Context, id uint64, kind uint8, head []byte, body [][]byte) error {
	bodyBytes := totalBytes(body)
	if size := len(head) + bodyBytes; size > MaxFrameBytes {
		return fmt.Errorf("a frame of %d bytes is over the limit of %d", size, MaxFrameBytes)
	}
	if !w.takeTurn(ctx) {
		return ctx.Err()
	}
	defer w.endTurn()
	putHeader(w.header[:], id, kind, head, bodyBytes)
	return w.send(append(append(w.waitingFrames(), w.header[:], head), body...))
}

// writeShared is write for a connection on which other goroutines are likely to write at
// once, as after a sync that they shared. Small frames then leave in one system call. It may
// return before the frame has left, and a failure then shows as a closed connection.
func (w *frameWriter) writeShared(ctx context.Context, id uint64, kind uint8, head []byte, body [][]byte) error {
	size := headerBytes + len(head) + totalBytes(body)
	w.sharing.Lock()
	start := len(w.shared)
	if size > maxSharedFrameBytes || start+size > maxSharedBytes {
		w.sharing.Unlock()
		return w.write(ctx, id, kind, head, body)
	}
	err := vfs.SurviveFaults(func() error {
		w.shared = appendFrame(w.shared, id, kind, head, body)
		return nil
	})
	w.sharing.Unlock()
	if err != nil {
		return fmt.Errorf("cannot read what was to be sent: %w", err)
	}
	if start == 0 { // the first frame's goroutine sends them all
		runtime.Gosched()
		w.flushShared(ctx)
	}
	return nil
}

func (w *frameWriter) flushShared(ctx context.Context) {
	if !w.takeTurn(ctx) {
		go w.flushShared(context.Background()) // the other frames still depend on it
		return
	}
	defer w.endTurn()
	_ = w.send(w.waitingFrames()) // the reader finds the connection closed
}

// writeFirst sends a ping or its answer ahead of the frames that wait for their turn, and
// in place of an earlier one that has not left. It does not wait for another writer.
func (w *frameWriter) writeFirst(id uint64, kind uint8, head []byte) {
	w.first.Store(new(appendFrame(nil, id, kind, head, nil)))
	w.flushFirst()
}

func (w *frameWriter) flushFirst() {
	for w.first.Load() != nil {
		select {
		case w.turn <- struct{}{}:
		default:
			return // whoever has the turn sends it
		}
		_ = w.send(w.waitingFrames()) // the reader finds the connection closed
		<-w.turn
	}
}

func (w *frameWriter) takeTurn(ctx context.Context) bool {
	select {
	case w.turn <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (w *frameWriter) endTurn() {
	<-w.turn
	w.flushFirst()
}

// waitingFrames takes the first frame and the shared ones. It needs the turn.
func (w *frameWriter) waitingFrames() [][]byte {
	pieces := w.pieces[:0]
	if first := w.first.Swap(nil); first != nil {
		pieces = append(pieces, *first)
	}
	w.sharing.Lock()
	defer w.sharing.Unlock()
	if len(w.shared) > 0 {
		w.spare, w.shared = w.shared, w.spare[:0]
		pieces = append(pieces, w.spare)
	}
	return pieces
}

// send needs the turn.
func (w *frameWriter) send(pieces [][]byte) error {
	if len(pieces) == 0 {
		return nil
	}
	w.pieces = pieces
	defer clear(pieces)
	_ = w.conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	err := writePieces(w.conn, pieces)
	if err != nil {
		hangUp(w.conn)
	}
	return err
}

func appendFrame(to []byte, id uint64, kind uint8, head []byte, body [][]byte) []byte {
	start := len(to)
	to = append(append(to, make([]byte, headerBytes)...), head...)
	putHeader(to[start:], id, kind, head, totalBytes(body))
	for _, piece := range body {
		to = append(to, piece...)
	}
	return to
}
