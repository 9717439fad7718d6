package mesh

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/raftwood/raftwood/internal/formats"
)

const (
	protocolVersion  = formats.PeerProtocol
	handshakeTimeout = 3 * time.Second
	maxGreetingBytes = 64 << 10

	// greetingLane asks for the peer's greeting, after which it hangs up.
	greetingLane Lane = 255
)

var magic = [8]byte{'r', 'a', 'f', 't', 'w', 'o', 'o', 'd'}

var errForeign = errors.New("it belongs to another cluster")

// hello opens a connection in both directions, the dialer's first. Its layout
// is the same in every protocol version.
type hello struct {
	Magic   [8]byte
	Version uint16
	Lane    Lane
	Node    int32
	Cluster ClusterID
}

func (m *Mesh) sendHello(conn net.Conn, lane Lane) error {
	return binary.Write(conn, binary.LittleEndian, hello{
		Magic: magic, Version: protocolVersion, Lane: lane, Node: m.cfg.ID, Cluster: *m.cluster.Load(),
	})
}

func readHello(conn net.Conn) (hello, error) {
	var h hello
	if err := binary.Read(conn, binary.LittleEndian, &h); err != nil {
		return h, err
	}
	if h.Magic != magic {
		return h, errors.New("it is not a Raftwood broker's Raft port")
	}
	return h, nil
}

// admit checks the other side's hello against this broker.
func (m *Mesh) admit(h hello) error {
	ours := *m.cluster.Load()
	switch {
	case h.Version != protocolVersion:
		return fmt.Errorf("it speaks Raft transport version %d, and this broker version %d", h.Version, protocolVersion)
	case h.Lane == greetingLane:
		return nil
	case h.Lane >= lanes:
		return fmt.Errorf("lane %d is unknown", h.Lane)
	case h.Cluster == ClusterID{} || ours == ClusterID{}:
		return errors.New("the cluster is still being founded")
	case h.Cluster != ours:
		return errForeign
	}
	return nil
}

// connect dials a peer and shakes hands. The connection keeps the handshake's
// deadline.
func (l *link) connect(ctx context.Context, lane Lane) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	conn, err := l.mesh.cfg.Dial(ctx, l.node, l.addr)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := l.shakeHands(conn, lane); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func (l *link) shakeHands(conn net.Conn, lane Lane) error {
	if err := l.mesh.sendHello(conn, lane); err != nil {
		return err
	}
	h, err := readHello(conn)
	if err != nil {
		return err
	}
	if h.Node != l.node {
		return fmt.Errorf("broker %d answers there", h.Node)
	}
	return l.mesh.admit(h)
}

// Greet returns a peer's greeting. It works before Join.
func (m *Mesh) Greet(ctx context.Context, node int32) ([]byte, error) {
	conn, err := m.links[node].connect(ctx, greetingLane)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return io.ReadAll(io.LimitReader(conn, maxGreetingBytes))
}
