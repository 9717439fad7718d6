//go:build faults

package faults

import (
	"crypto/tls"
	"io"
	"net"
	"sync"
	"testing"
)

// direction is the way that bytes go through a proxy.
type direction int

const (
	outward direction = iota // from whoever dialled
	back
)

// packetBytes is the most that a proxy forwards at once.
const packetBytes = 32 << 10

// proxy forwards loopback connections. Bytes that it holds are delivered on
// release, as TCP delivers them when a network heals.
type proxy struct {
	listener net.Listener

	mu       sync.Mutex
	target   string
	changed  sync.Cond
	held     [2]bool
	waiting  [2]int // connections with bytes held
	refusals int    // reasons to hang up on every caller
	conns    map[net.Conn]bool
	impaired impairment
	trust    *tls.Config // set if the target speaks TLS and callers do not
}

func startProxy(t testing.TB, target string) *proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &proxy{listener: listener, target: target, conns: map[net.Conn]bool{}}
	p.changed.L = &p.mu
	var tasks sync.WaitGroup
	tasks.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			tasks.Go(func() { p.serve(conn) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.refuse()
		tasks.Wait()
	})
	return p
}

func (p *proxy) addr() string { return p.listener.Addr().String() }

func (p *proxy) serve(caller net.Conn) {
	defer p.drop(caller)
	if !p.admit(caller) {
		return
	}
	p.mu.Lock()
	target, trust := p.target, p.trust
	p.mu.Unlock()
	callee, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	callee = secured(callee, trust)
	defer p.drop(callee)
	if !p.admit(callee) {
		return
	}
	var other sync.WaitGroup
	other.Go(func() { p.forward(callee, caller, back) })
	p.forward(caller, callee, outward)
	other.Wait()
}

func (p *proxy) admit(conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[conn] = p.refusals == 0
	return p.conns[conn]
}

func (p *proxy) drop(conn net.Conn) {
	p.change(func() { delete(p.conns, conn) })
	_ = conn.Close()
}

// forward also holds back the news that from has hung up.
func (p *proxy) forward(from, to net.Conn, way direction) {
	defer p.drop(to)
	done := make(chan struct{})
	defer close(done)
	buffer, source := make([]byte, packetBytes), io.Reader(from)
	for {
		if source == from && p.impairment() != (impairment{}) {
			source = newDelayLine(from, p.impairment, done)
		}
		n, readErr := source.Read(buffer)
		if !p.await(way, to, n > 0) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}

// await returns once the way is open, or false if to has been dropped.
func (p *proxy) await(way direction, to net.Conn, withBytes bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if withBytes {
		p.waiting[way]++
		defer func() { p.waiting[way]-- }()
	}
	for p.held[way] && p.conns[to] {
		p.changed.Wait()
	}
	return p.conns[to]
}

func (p *proxy) change(apply func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	apply()
	p.changed.Broadcast()
}

// hold stops the bytes that go one way.
func (p *proxy) hold(way direction) (release func()) {
	p.change(func() { p.held[way] = true })
	return func() { p.change(func() { p.held[way] = false }) }
}

// impair makes the link slow or lossy, in both directions.
func (p *proxy) impair(i impairment) (release func()) {
	p.change(func() { p.impaired = i })
	return func() { p.change(func() { p.impaired = impairment{} }) }
}

func (p *proxy) impairment() impairment {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.impaired
}

// secure has the proxy speak TLS to its target, unless trust is nil.
func (p *proxy) secure(trust *tls.Config) { p.change(func() { p.trust = trust }) }

// redirect sends later callers to another target.
func (p *proxy) redirect(target string) { p.change(func() { p.target = target }) }

// holding returns how many connections have bytes held.
func (p *proxy) holding(way direction) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.waiting[way]
}

// refuse breaks all connections, losing what is held, and admits no new ones.
func (p *proxy) refuse() (release func()) {
	p.change(func() {
		p.refusals++
		for conn := range p.conns {
			_ = conn.Close()
		}
		clear(p.conns)
	})
	return sync.OnceFunc(func() { p.change(func() { p.refusals-- }) })
}

// end is one side of a proxy's connections.
type end bool

const callers, callees end = true, false

// hangUpOn breaks one end of each connection. While the way to the other is held,
// that one learns nothing.
func (p *proxy) hangUpOn(e end) {
	p.change(func() {
		for conn := range p.conns {
			if end(conn.LocalAddr().String() == p.addr()) == e {
				_ = conn.Close()
			}
		}
	})
}
