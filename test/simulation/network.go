package simulation

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// network models TCP between machines. It never reorders or drops the bytes of a
// connection: a lost packet, or a cut, holds back all that follows it.
type network struct {
	dice    dice
	latency time.Duration // one way, and at most twice that

	mu          sync.Mutex // guards all of the network, its routes and its connections
	routes      map[[2]int32]*route
	ports       map[address]*port // of the processes that listen
	poweredOff  map[int32]bool
	connections []*connection // that are open at either end
}

// route is the way from one machine to another. Faults may overlap, so they are counted.
type route struct {
	cuts   int // no packet passes
	pauses int // a process at one end is paused, though its kernel takes connections
	stalls int // the connections that are dialled along it pass nothing either way
	losses int // a fifth of the packets must be sent again
	delay  time.Duration
}

const (
	retransmitTime = 200 * time.Millisecond
	redialTime     = time.Second
)

type address string

func addressOf(node int32) address { return address(fmt.Sprint("broker", node)) }

func (address) Network() string  { return "simulation" }
func (a address) String() string { return string(a) }

func newNetwork(d dice, latency time.Duration) *network {
	return &network{dice: d, latency: latency, routes: map[[2]int32]*route{}, ports: map[address]*port{}, poweredOff: map[int32]bool{}}
}

// route needs mu.
func (n *network) route(from, to int32) *route {
	key := [2]int32{from, to}
	if n.routes[key] == nil {
		n.routes[key] = new(route)
	}
	return n.routes[key]
}

// transit returns how long a packet takes. It needs mu.
func (n *network) transit(r *route) time.Duration {
	took := n.latency + time.Duration(n.dice.Int64N(int64(n.latency))) + r.delay
	for timeout := retransmitTime; r.losses > 0 && timeout < 2*time.Second && n.dice.chance(0.2); timeout *= 2 {
		took += timeout
	}
	return took
}

// change edits the routes from some machines to others.
func (n *network) change(from, to []int32, edit func(*route)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, a := range from {
		for _, b := range to {
			if a != b {
				edit(n.route(a, b))
			}
		}
	}
	n.resume()
}

// resume restarts the streams that are no longer held, each at its next retransmission. It needs mu.
func (n *network) resume() {
	for _, c := range n.connections {
		for _, s := range c.streams {
			if s.waiting && !s.held() {
				s.waiting = false
				s.queue[0].arrives = time.Now().Add(n.dice.duration(n.latency, n.latency+retransmitTime))
				s.schedule()
			}
		}
	}
}

// stallOne holds up a random connection that a machine has dialled, until undo.
func (n *network) stallOne(from int32) (undo func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	dialled := slices.DeleteFunc(slices.Clone(n.connections), func(c *connection) bool { return c.ends[0].port.node != from })
	if len(dialled) == 0 {
		return func() {}
	}
	c := pick(n.dice, dialled)
	c.stalls++
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		c.stalls--
		n.resume()
	}
}

// reset breaks all connections between two machines. It tells both at once, since the
// lease is not promised to hold if only the follower is told.
func (n *network) reset(a, b int32) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.connections {
		if x, y := c.ends[0].port.node, c.ends[1].port.node; x == a && y == b || x == b && y == a {
			for _, s := range c.streams {
				s.fail(syscall.ECONNRESET)
			}
		}
	}
}

// powerOff makes a machine silent. Its peers hear that their connections are gone only after powerOn.
func (n *network) powerOff(node int32) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.poweredOff[node] = true
	for e := range n.endsOn(node) {
		e.out.queue, e.out.waiting = nil, false
	}
}

func (n *network) powerOn(node int32) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.poweredOff[node] {
		delete(n.poweredOff, node)
		for e := range n.endsOn(node) {
			e.out.send(nil)
		}
	}
}

// endsOn needs mu.
func (n *network) endsOn(node int32) func(yield func(*end) bool) {
	return func(yield func(*end) bool) {
		for _, c := range slices.Clone(n.connections) {
			for _, e := range c.ends {
				if e.port.node == node && !yield(e) {
					return
				}
			}
		}
	}
}

// port is one process's access to the network, and its net.Listener.
type port struct {
	network *network
	node    int32
	backlog chan net.Conn
	closed  chan struct{}
	dead    bool
}

func (n *network) listen(node int32) *port {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := &port{network: n, node: node, backlog: make(chan net.Conn, 128), closed: make(chan struct{})}
	n.ports[addressOf(node)] = p
	return p
}

func (p *port) Addr() net.Addr { return addressOf(p.node) }

func (p *port) Accept() (net.Conn, error) {
	select {
	case conn := <-p.backlog:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *port) Close() error {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	if !p.isClosed() {
		close(p.closed)
	}
	return nil
}

func (p *port) isClosed() bool {
	select {
	case <-p.closed:
		return true
	default:
		return false
	}
}

// exit closes all that the process has open, as the kernel does.
func (p *port) exit() {
	_ = p.Close()
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	p.dead = true
	for e := range p.network.endsOn(p.node) {
		e.close()
	}
}

func (p *port) dial(ctx context.Context, addr string) (net.Conn, error) {
	for {
		roundTrip, answered := p.probe(address(addr))
		if !notify.Sleep(ctx, roundTrip, nil) {
			return nil, ctx.Err()
		}
		if answered {
			if conn, err := p.connect(address(addr)); conn != nil || err != nil {
				return conn, err
			}
		}
	}
}

// probe returns how long the answer to a SYN takes, or else when to send the next.
func (p *port) probe(to address) (wait time.Duration, answered bool) {
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	peer := n.ports[to]
	if peer == nil {
		return redialTime, false
	}
	there, back := n.route(p.node, peer.node), n.route(peer.node, p.node)
	if there.cuts+there.stalls+back.cuts > 0 || n.poweredOff[peer.node] {
		return redialTime, false
	}
	return n.transit(there) + n.transit(back), true
}

// connect returns neither a connection nor an error if the peer has fallen silent since the probe.
func (p *port) connect(to address) (net.Conn, error) {
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	switch peer := n.ports[to]; {
	case p.dead:
		return nil, net.ErrClosed
	case n.poweredOff[peer.node] || len(peer.backlog) == cap(peer.backlog):
		return nil, nil
	case peer.isClosed():
		return nil, syscall.ECONNREFUSED
	default:
		c := n.newConnection(p, peer)
		peer.backlog <- c.ends[1]
		return c.ends[0], nil
	}
}
