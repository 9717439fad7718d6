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
	mu        sync.Mutex
	ids       map[string]int32 // by addressOf
	listeners map[int32]net.Listener
	cuts      map[pair]bool
	conns     map[pair][]net.Conn

	roundTrip time.Duration // of new connections
	relays    sync.WaitGroup
}

func newNetwork() *network {
	return &network{ids: map[string]int32{}, listeners: map[int32]net.Listener{}, cuts: map[pair]bool{}, conns: map[pair][]net.Conn{}}
}

func (n *network) place(id int32, listener net.Listener) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ids[addressOf(id)], n.listeners[id] = id, listener
}

func (n *network) dialer(from int32) func(context.Context, int32, string) (net.Conn, error) {
	return func(ctx context.Context, _ int32, addr string) (conn net.Conn, err error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		to := n.ids[addr]
		between, delay := pairOf(from, to), n.roundTrip/2
		if n.listeners[to] == nil || n.cuts[between] {
			return nil, errors.New("no route")
		}
		if pipe, ok := n.listeners[to].(*pipeListener); ok {
			conn, err = pipe.dial()
			delay = max(delay, pipeDelay)
		} else {
			conn, err = new(net.Dialer).DialContext(ctx, "tcp", n.listeners[to].Addr().String())
		}
		if err == nil {
			n.conns[between] = append(n.conns[between], conn)
			if delay > 0 {
				conn = n.lagged(conn, delay)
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
