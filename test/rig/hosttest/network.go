package hosttest

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"time"
)

type pair [2]int32

func pairOf(a, b int32) pair { return pair{min(a, b), max(a, b)} }

func addressOf(id int32) string { return "host" + strconv.Itoa(int(id)) }

// network finds hosts by name, so that each start can take a new free port.
type network struct {
	mu    sync.Mutex
	ids   map[string]int32 // by addressOf
	addrs map[int32]string
	cuts  map[pair]bool
	conns map[pair][]net.Conn

	roundTrip time.Duration // of new connections
	relays    sync.WaitGroup
}

func newNetwork() *network {
	return &network{ids: map[string]int32{}, addrs: map[int32]string{}, cuts: map[pair]bool{}, conns: map[pair][]net.Conn{}}
}

func (n *network) place(id int32, addr string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ids[addressOf(id)], n.addrs[id] = id, addr
}

func (n *network) dialer(from int32) func(context.Context, int32, string) (net.Conn, error) {
	return func(ctx context.Context, _ int32, addr string) (net.Conn, error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		to := n.ids[addr]
		between := pairOf(from, to)
		if n.addrs[to] == "" || n.cuts[between] {
			return nil, errors.New("no route")
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", n.addrs[to])
		if err == nil {
			n.conns[between] = append(n.conns[between], conn)
			if n.roundTrip > 0 {
				conn = n.lagged(conn, n.roundTrip/2)
			}
		}
		return conn, err
	}
}

func (n *network) cut(a, b int32) {
	n.mu.Lock()
	defer n.mu.Unlock()
	between := pairOf(a, b)
	n.cuts[between] = true
	for _, conn := range n.conns[between] {
		_ = conn.Close()
	}
	delete(n.conns, between)
}

func (n *network) isCut(a, b int32) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.cuts[pairOf(a, b)]
}

func (n *network) heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cuts)
}
