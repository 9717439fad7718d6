package mesh

import (
	"bytes"
	"encoding/binary"
	"net"
	"testing"
)

type cannedConn struct {
	net.Conn
	in *bytes.Reader
}

func (c cannedConn) Read(p []byte) (int, error) { return c.in.Read(p) }

func FuzzHello(f *testing.F) {
	ours := ClusterID{1}
	good, _ := binary.Append(nil, binary.LittleEndian, hello{Magic: magic, Version: protocolVersion, Node: 2, Cluster: ours})
	f.Add(good)
	f.Add([]byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var m Mesh
		m.cluster.Store(&ours)
		h, err := readHello(cannedConn{in: bytes.NewReader(data)})
		if err == nil && m.admit(h) == nil && h.Lane != greetingLane && (h.Lane >= lanes || h.Cluster != ours) {
			t.Errorf("admitted %+v", h)
		}
	})
}
