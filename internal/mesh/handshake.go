package mesh

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
)

const (
	protocolVersion = formats.PeerProtocol
	// handshakeTimeout bounds each step of opening a connection. They come before the round
	// trip is known, and one with TLS takes two.
	handshakeTimeout = 3 * MaxRoundTrip

	// strangerLane answers the hello of a broker that is not a peer.
	strangerLane Lane = 254
)

var magic = [8]byte{'r', 'a', 'f', 't', 'w', 'o', 'o', 'd'}

// Why a handshake fails.
var (
	// ErrNotRaft reports that something else listens at an address.
	ErrNotRaft = errors.New("it is not a Raftwood broker's Raft port")
	// ErrVersion reports a broker of a release that this one cannot talk to.
	ErrVersion = errors.New("it speaks another version of the Raft transport")

	errForeign = errors.New("it belongs to another cluster")
	errHungUp  = failure{ErrNotRaft, "it hung up without a greeting, as a client port does, or a Raft port that wants TLS"}
)

// failure is a kind of error in other words.
type failure struct {
	kind error
	text string
}

func (f failure) Error() string      { return f.text }
func (f failure) Is(kind error) bool { return kind == f.kind }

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
		return h, ErrNotRaft
	}
	return h, nil
}

// admit checks the other side's hello against this broker.
func (m *Mesh) admit(h hello) error {
	ours := *m.cluster.Load()
	switch {
	case h.Version != protocolVersion:
		return failure{ErrVersion, fmt.Sprintf("it speaks Raft transport version %d, and this broker version %d", h.Version, protocolVersion)}
	case h.Lane == greetingLane:
		return nil
	case h.Lane >= lanes && h.Lane != strangerLane:
		return fmt.Errorf("lane %d is unknown", h.Lane)
	case h.Cluster == ClusterID{} || ours == ClusterID{}:
		return errors.New("the cluster is still being founded")
	case h.Cluster != ours:
		return errForeign
	case h.Lane == strangerLane:
		return errors.New("it does not know this broker as a member")
	}
	return nil
}

// connect dials a broker and shakes hands. The connection keeps the handshake's
// deadline.
func (m *Mesh) connect(ctx context.Context, node int32, addr string, lane Lane) (net.Conn, error) {
	dialing, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	conn, err := m.cfg.Dial(dialing, node, addr)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	defer context.AfterFunc(ctx, func() { hangUp(conn) })()
	if err := m.shakeHands(conn, node, lane); err != nil {
		hangUp(conn)
		return nil, err
	}
	return conn, nil
}

func (m *Mesh) shakeHands(conn net.Conn, node int32, lane Lane) error {
	if err := m.sendHello(conn, lane); err != nil {
		return err
	}
	h, err := readHello(conn)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) {
		return errHungUp
	}
	if err != nil {
		return err
	}
	if h.Node != node && node != AnyNode {
		return fmt.Errorf("broker %d answers there", h.Node)
	}
	return m.admit(h)
}
