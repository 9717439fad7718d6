package mesh

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

type countedConn struct {
	net.Conn
	writes *atomic.Int32
}

func (c countedConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

// blockedWriter returns a writer whose turn is taken by a frame with id 0 that nobody has read yet.
func blockedWriter(t *testing.T) (*frameWriter, *frameReader, *atomic.Int32) {
	near, far := net.Pipe()
	t.Cleanup(func() { _ = near.Close() })
	writes := new(atomic.Int32)
	out := newFrameWriter(countedConn{near, writes})
	go func() { _ = out.write(context.Background(), 0, kindEcho, nil, nil) }()
	synctest.Wait()
	return out, newFrameReader(far), writes
}

// readBodies returns the bodies of the next frames by their ids.
func readBodies(t *testing.T, in *frameReader, count int) map[uint64][]byte {
	bodies := map[uint64][]byte{}
	for range count {
		size, err := in.next()
		if err != nil {
			t.Fatal(err)
		}
		f, err := in.rest(size)
		if err != nil {
			t.Fatal(err)
		}
		bodies[f.id] = f.Body
	}
	return bodies
}

func TestSmallFramesShareAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const frames = 100
		out, in, writes := blockedWriter(t)
		for id := range uint64(frames) {
			go func() {
				_ = out.writeShared(t.Context(), id+1, kindEcho, []byte("head"), [][]byte{{byte(id + 1)}, {7}})
			}()
		}
		synctest.Wait()
		bodies := readBodies(t, in, frames+1)
		for id := uint64(1); id <= frames; id++ {
			if !bytes.Equal(bodies[id], []byte{byte(id), 7}) {
				t.Errorf("frame %d has the body %v", id, bodies[id])
			}
		}
		if got := writes.Load(); got != 2 {
			t.Errorf("they took %d writes after the first, want 1", got-1)
		}
	})
}

func TestSharedFramesLeaveThoughTheFirstSenderGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, in, _ := blockedWriter(t)
		ctx, giveUp := context.WithCancel(t.Context())
		var first sync.WaitGroup
		first.Go(func() { _ = out.writeShared(ctx, 1, kindEcho, nil, nil) })
		synctest.Wait()
		if err := out.writeShared(t.Context(), 2, kindEcho, nil, [][]byte{{2}}); err != nil {
			t.Fatal(err)
		}
		giveUp()
		first.Wait()
		if body := readBodies(t, in, 3)[2]; !bytes.Equal(body, []byte{2}) {
			t.Errorf("the second frame has the body %v", body)
		}
	})
}

func TestSharedFramesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const frames = 3 * maxSharedBytes / 1000
		out, in, _ := blockedWriter(t)
		for id := range uint64(frames) {
			go func() { _ = out.writeShared(t.Context(), id+1, kindEcho, nil, [][]byte{make([]byte, 1000)}) }()
		}
		synctest.Wait()
		if held := len(out.shared); held > maxSharedBytes {
			t.Errorf("%d bytes wait", held)
		}
		if got := len(readBodies(t, in, frames+1)); got != frames+1 {
			t.Errorf("%d different frames arrived, want %d", got, frames+1)
		}
	})
}
