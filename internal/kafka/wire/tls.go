package wire

import (
	"crypto/tls"
	"net"
	"time"
)

const (
	// tlsRecordBytes is the most that TLS encrypts and sends at a time.
	tlsRecordBytes = 16 << 10
	// closeTimeout is how long a peer that does not read may hold up a close.
	closeTimeout = 100 * time.Millisecond
)

func (c *conn) encrypted() bool {
	_, ok := c.socket.(*tls.Conn)
	return ok
}

// transport returns the socket under any layers of TLS.
func transport(socket net.Conn) net.Conn {
	for {
		layer, ok := socket.(interface{ NetConn() net.Conn })
		if !ok {
			return socket
		}
		socket = layer.NetConn()
	}
}

// closeSocket lets TLS say goodbye, for which by itself it would wait 5 s.
func (c *conn) closeSocket() {
	if c.encrypted() {
		defer time.AfterFunc(closeTimeout, func() { transport(c.socket).Close() }).Stop()
	}
	c.socket.Close()
}

// startsTLS reports whether a frame's size is really the start of a TLS handshake.
func startsTLS(size []byte) bool { return size[0] == 0x16 && size[1] == 3 }
