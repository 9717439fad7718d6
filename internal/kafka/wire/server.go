package wire

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/raftwood/raftwood/internal/base/capacity"
	"github.com/raftwood/raftwood/internal/base/notify"
)

// acceptPause lets a shortage of descriptors pass.
const acceptPause = 50 * time.Millisecond

// Server serves the connections of one listener.
type Server struct {
	listener net.Listener
	mux      atomic.Pointer[Mux]
	logger   *slog.Logger
	limits   limits
	// See ServeEarly. opened is nil for any other server.
	earlyClient string
	opened      chan struct{}

	produceBudget, requestBudget *budget
	decoding                     *semaphore.Weighted // by the bytes of the requests being decoded
	unsent                       backlog
	unauthenticated              *unauthenticated
	authenticated                authenticated
	connections                  atomic.Int64
	warnings                     *rate.Limiter // so that clients cannot flood the log

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Serve accepts connections from l, which it owns, until the server is closed.
// A nil logger is silent.
func Serve(l net.Listener, m *Mux, logger *slog.Logger) *Server {
	return serve(l, m, logger, processLimits())
}

func processLimits() limits { return defaultLimits.within(capacity.Process()) }

func serve(l net.Listener, m *Mux, logger *slog.Logger, lim limits) *Server {
	s := newServer(l, m, logger, lim)
	s.running.Go(s.accept)
	return s
}

func newServer(l net.Listener, m *Mux, logger *slog.Logger, lim limits) *Server {
	s := &Server{
		listener:        l,
		logger:          cmp.Or(logger, slog.New(slog.DiscardHandler)),
		limits:          lim,
		produceBudget:   newBudget(lim.produceBytes, maxProduceBytes+maxOverhead, lim.stallTimeout),
		requestBudget:   newBudget(lim.requestBytes, max(maxRequestBytes+maxDecodedBytes(maxRequestBytes), 2*maxGroupBytes+maxOverhead), lim.stallTimeout),
		decoding:        semaphore.NewWeighted(maxDecodingBytes),
		unsent:          backlog{limit: lim.responseBytes},
		unauthenticated: newUnauthenticated(lim.strangers, lim.login),
		warnings:        rate.NewLimiter(1, 10),
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.mux.Store(m)
	return s
}

// Close closes the listener and every connection, and waits for the handlers
// to return.
func (s *Server) Close() error {
	// The listener goes first, or a client could reconnect in between. franz-go fails
	// its sends for good when a new connection ends with no answer.
	err := s.listener.Close()
	s.stop()
	s.running.Wait()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

func (s *Server) accept() {
	for {
		socket, err := s.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			s.warn("cannot accept a client connection", "err", err)
			if !notify.Sleep(s.ctx, acceptPause, nil) {
				return
			}
		case s.connections.Load() >= int64(s.limits.connections):
			s.warn("refused a client: too many connections", "client", socket.RemoteAddr(), "limit", s.limits.connections)
			socket.Close()
		default:
			s.connections.Add(1)
			s.running.Go(func() {
				defer s.connections.Add(-1)
				newConn(s, socket).serve()
			})
		}
	}
}

func (s *Server) warn(message string, args ...any) {
	if s.warnings.Allow() {
		s.logger.Warn(message, args...)
	}
}
