package mesh

import (
	"bufio"
	"net"
	"sync"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// hangUp closes a connection at once. TLS would first wait to say goodbye, to a
// peer that may have stopped reading.
func hangUp(conn net.Conn) {
	if wrapper, ok := conn.(interface{ NetConn() net.Conn }); ok {
		conn = wrapper.NetConn()
	}
	_ = conn.Close()
}

// gatherers hold the most that one TLS record does.
var gatherers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 16<<10) }}

// writePieces uses one vectored write where the kernel takes the bytes. Elsewhere,
// as under TLS, it gathers small pieces, and survives a file mapping that fails.
func writePieces(conn net.Conn, pieces net.Buffers) error {
	if _, direct := conn.(*net.TCPConn); direct {
		_, err := pieces.WriteTo(conn)
		return err
	}
	out := gatherers.Get().(*bufio.Writer)
	defer gatherers.Put(out)
	out.Reset(conn)
	defer out.Reset(nil)
	return vfs.SurviveFaults(func() error {
		for _, piece := range pieces {
			_, _ = out.Write(piece) // Flush reports it
		}
		return out.Flush()
	})
}
