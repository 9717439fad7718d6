// Package mesh connects each broker to every other over a few shared TCP
// connections, carries calls over them, and detects failed peers.
//
// A broker dials each peer once per lane and sends its calls there; replies
// return on the same connection. A peer is alive while all lanes are open and
// it answers pings, so a link that works in one direction only counts as dead.
package mesh

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/base/capacity"
	"github.com/raftwood/raftwood/internal/base/notify"
)

// Lane names one of the connections to a peer. Traffic on one lane never
// queues behind another's.
type Lane uint8

const (
	// Control carries pings and other small, urgent calls.
	Control Lane = iota
	// Data carries live replication.
	Data
	// Bulk carries catch-up, whose sender may wait on a cold disk.
	Bulk

	lanes = 3
)

// ClusterID tells clusters apart. The zero value means none yet.
type ClusterID [16]byte

// ErrUnreachable reports a call that was never sent.
var ErrUnreachable = errors.New("the broker is unreachable")

// Message is a call's content. The mesh checksums Head; the caller checksums
// Body, which can therefore go out straight from a file mapping.
type Message struct {
	Kind uint8 // neither 0 nor 255
	Head []byte
	Body []byte
}

// Config describes one broker's place in the mesh.
type Config struct {
	ID       int32
	Listener net.Listener // nil when there are no peers
	Dial     func(ctx context.Context, node int32, addr string) (net.Conn, error)
	Logger   *slog.Logger

	// Greeted answers the greeting of any broker, of whatever cluster.
	Greeted func(ctx context.Context, greeting []byte) ([]byte, error)
	// Serve answers a call, on a goroutine of its own. The message is valid
	// until it returns, so the reply must not point into it. ctx ends with the
	// connection.
	Serve func(ctx context.Context, from int32, m Message) ([]byte, error)
	// Introduce returns what to tell a peer before any call passes on a connection, and
	// Introduced takes what the peer has told, or refuses it with an error.
	Introduce  func(node int32) []byte
	Introduced func(node int32, theirs []byte) error
	// Displaced is called when a peer keeps saying that another process has this broker's id.
	Displaced func(node int32)
	// Changed is called when a peer comes up, goes down or proves foreign, and when its Epoch
	// changes. It must not block.
	Changed func()
}

// Mesh is one broker's end of all its peer connections.
type Mesh struct {
	cfg       Config
	process   uint64 // tells this process from another with its id
	started   time.Time
	links     atomic.Pointer[map[int32]*link] // replaced whole
	serial    atomic.Uint64                   // numbers sessions and epochs
	greetings *semaphore.Weighted
	oversize  *semaphore.Weighted // counts the calls of more than servingBytes
	cluster   atomic.Pointer[ClusterID]

	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// New returns a mesh that is idle until Listen.
func New(cfg Config) *Mesh {
	if cfg.Dial == nil {
		cfg.Dial = func(ctx context.Context, _ int32, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", addr)
		}
	}
	m := &Mesh{cfg: cfg, process: rand.Uint64(), started: time.Now(), greetings: semaphore.NewWeighted(maxHandshakes)}
	m.oversize = semaphore.NewWeighted(oversizeCalls(capacity.Process()))
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.cluster.Store(new(ClusterID))
	m.links.Store(new(map[int32]*link))
	return m
}

// Listen starts to answer greetings. Calls are refused until Join.
func (m *Mesh) Listen() {
	if m.cfg.Listener != nil {
		m.tasks.Go(m.accept)
	}
}

// Join sets the cluster whose brokers can be peers. It comes before SetPeers.
func (m *Mesh) Join(cluster ClusterID) { m.cluster.Store(&cluster) }

// SetPeers connects to the brokers at these addresses, and keeps reconnecting. All
// others are cut off and refused. A peer that is up stays so when its address
// changes. Calls must not overlap one another, or Close.
func (m *Mesh) SetPeers(peers map[int32]string) {
	links := map[int32]*link{}
	for node, addr := range peers {
		if node == m.cfg.ID {
			continue
		}
		l := m.link(node)
		if l == nil {
			l = newLink(m, node)
			defer m.tasks.Go(l.maintain) // once it can be found
		}
		if old := l.addr.Swap(&addr); old != nil && *old != addr {
			notify.Poke(l.redial)
		}
		links[node] = l
	}
	for node, l := range *m.links.Swap(&links) {
		if links[node] == nil {
			l.remove()
		}
	}
}

func (m *Mesh) link(node int32) *link { return (*m.links.Load())[node] }

// session returns nil unless the peer is alive.
func (m *Mesh) session(node int32) *session {
	if l := m.link(node); l != nil {
		return l.session.Load()
	}
	return nil
}

// Close closes the listener and all connections, and waits for Serve calls.
func (m *Mesh) Close() {
	m.stop()
	if m.cfg.Listener != nil {
		_ = m.cfg.Listener.Close()
	}
	m.tasks.Wait()
}

// Alive reports whether node is this broker or a peer not known to have failed.
func (m *Mesh) Alive(node int32) bool {
	return node == m.cfg.ID || m.session(node) != nil
}

// Epoch numbers a stretch of time in which this broker and a peer have each been alive to
// the other without a break. It is 0 outside of one, and no number comes twice.
func (m *Mesh) Epoch(node int32) uint64 {
	if s := m.session(node); s != nil {
		return s.epoch.Load()
	}
	return 0
}

// Mutual reports whether node is this broker, or a live peer that says we are alive too.
func (m *Mesh) Mutual(node int32) bool { return node == m.cfg.ID || m.Epoch(node) != 0 }

// Leased reports whether an epoch is sure to last at the peer's end too, unless a
// connection has broken there. It goes by the clock at the time of the call, so it is false
// after a pause of this process.
func (m *Mesh) Leased(node int32, epoch uint64) bool {
	s := m.session(node)
	return s != nil && s.ctx.Err() == nil && epoch != 0 && time.Since(origin) < time.Duration(s.expires.Load()) && s.epoch.Load() == epoch
}

// AwaitFormerLeases returns nil once no peer can hold a lease that this broker's last process
// granted. Only a silent peer makes it wait, until the longest lease would have ended.
func (m *Mesh) AwaitFormerLeases(ctx context.Context) error {
	ended := time.After(maxSilence - time.Since(m.started))
	for _, l := range *m.links.Load() {
		select {
		case <-l.unknown.Done():
		case <-ended:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// RoundTrip returns the usual time that a peer takes to answer, or took when it was last
// up, and at most MaxRoundTrip.
func (m *Mesh) RoundTrip(node int32) time.Duration {
	if l := m.link(node); l != nil {
		return min(time.Duration(l.roundTrip.Load()), MaxRoundTrip)
	}
	return 0
}

// LongestRoundTrip returns the longest RoundTrip to a live peer.
func (m *Mesh) LongestRoundTrip() (longest time.Duration) {
	for node := range *m.links.Load() {
		if m.Alive(node) {
			longest = max(longest, m.RoundTrip(node))
		}
	}
	return longest
}

// Foreign counts the peers that last answered for another cluster.
func (m *Mesh) Foreign() int {
	count := 0
	for _, l := range *m.links.Load() {
		if l.foreign.Load() {
			count++
		}
	}
	return count
}

// AwaitAlive blocks until the peer is alive or removed, or ctx ends.
func (m *Mesh) AwaitAlive(ctx context.Context, node int32) error {
	l := m.link(node)
	if l == nil {
		return fmt.Errorf("broker %d is not a peer: %w", node, ErrUnreachable)
	}
	if !l.up.Await(ctx, func() bool { return l.session.Load() != nil || l.ctx.Err() != nil }) {
		return ctx.Err()
	}
	if l.ctx.Err() != nil {
		return fmt.Errorf("broker %d is no peer any more: %w", node, ErrUnreachable)
	}
	return nil
}

// Send starts a call whose body is the given pieces, and is done with head and
// body when it returns. The caller must Wait for the result.
func (m *Mesh) Send(ctx context.Context, node int32, lane Lane, kind uint8, head []byte, body ...[]byte) (*Call, error) {
	if s := m.session(node); s != nil {
		return s.callers[lane].send(ctx, kind, head, body)
	}
	return nil, fmt.Errorf("broker %d: %w", node, ErrUnreachable)
}

// Call sends a call and waits for its reply.
func (m *Mesh) Call(ctx context.Context, node int32, lane Lane, kind uint8, head []byte, body ...[]byte) ([]byte, error) {
	call, err := m.Send(ctx, node, lane, kind, head, body...)
	if err != nil {
		return nil, err
	}
	return call.Wait(ctx)
}
