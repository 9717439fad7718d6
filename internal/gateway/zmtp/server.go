package zmtp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// DefaultMaxPeers is the default of ServerConfig.MaxPeers.
const DefaultMaxPeers = 1024

// acceptPause follows a failed accept, as when descriptors have run out.
const acceptPause = 50 * time.Millisecond

// ServerConfig says how to serve an endpoint.
type ServerConfig struct {
	Config

	// MaxPeers limits the connections. At the limit a newcomer replaces the
	// oldest unfinished handshake, or is refused if there is none.
	MaxPeers int

	// Serve runs on a goroutine for each peer, which is dropped when it returns.
	// The connection is closed when ctx ends.
	Serve func(ctx context.Context, c *Conn) error

	// Dropped, if set, is told why a peer was refused or dropped, unless the
	// peer just left or the server is closing.
	Dropped func(peer net.Addr, cause error)
}

// Server accepts the peers of one endpoint.
type Server struct {
	cfg      ServerConfig
	listener net.Listener
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu      sync.Mutex
	peers   int        // connections whose handshake is done
	pending []net.Conn // the other connections, oldest first
}

// Listen serves an endpoint until Close.
func Listen(endpoint Endpoint, cfg ServerConfig) (*Server, error) {
	listener, err := endpoint.listen()
	if err != nil {
		return nil, err
	}
	cfg.MaxPeers = cmp.Or(cfg.MaxPeers, DefaultMaxPeers)
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{cfg: cfg, listener: listener, stop: stop}
	s.running.Go(func() { s.accept(ctx) })
	return s, nil
}

// Endpoint returns where the server listens, with the port that it was given.
func (s *Server) Endpoint() string { return Endpoint{s.listener.Addr()}.String() }

// Close drops all peers, and waits for Serve to return for each.
func (s *Server) Close() {
	s.stop()
	s.listener.Close()
	s.running.Wait()
}

func (s *Server) accept(ctx context.Context) {
	for ctx.Err() == nil {
		socket, err := s.listener.Accept()
		if err != nil {
			s.report(ctx, s.listener.Addr(), err)
			notify.Sleep(ctx, acceptPause, nil)
			continue
		}
		evicted := s.admit(socket)
		if evicted != nil {
			evicted.Close()
			s.report(ctx, evicted.RemoteAddr(), fmt.Errorf("the endpoint is at its limit of %d connections", s.cfg.MaxPeers))
		}
		if evicted != socket {
			s.running.Go(func() { s.report(ctx, socket.RemoteAddr(), s.serve(ctx, socket)) })
		}
	}
}

// admit adds the socket to pending. It returns the connection that must go for lack
// of room, if any, which may be the socket itself.
func (s *Server) admit(socket net.Conn) (evicted net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending = append(s.pending, socket); s.peers+len(s.pending) > s.cfg.MaxPeers {
		evicted = s.pending[0]
		s.pending = slices.Delete(s.pending, 0, 1)
	}
	return evicted
}

func (s *Server) serve(ctx context.Context, socket net.Conn) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { socket.Close() })

	c, err := Open(socket, s.cfg.Config)
	s.mu.Lock()
	evicted := !slices.Contains(s.pending, socket)
	s.pending = slices.DeleteFunc(s.pending, func(other net.Conn) bool { return other == socket })
	if err == nil && !evicted {
		s.peers++
	}
	s.mu.Unlock()
	switch {
	case evicted:
		return nil
	case err != nil:
		return err
	}
	defer func() {
		s.mu.Lock()
		s.peers--
		s.mu.Unlock()
		c.Close()
	}()
	return s.cfg.Serve(ctx, c)
}

func (s *Server) report(ctx context.Context, peer net.Addr, err error) {
	left := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	if err != nil && !left && ctx.Err() == nil && s.cfg.Dropped != nil {
		s.cfg.Dropped(peer, err)
	}
}
