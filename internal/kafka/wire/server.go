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
	"github.com/raftwood/raftwood/internal/kafka/access"
)

// acceptPause lets a shortage of descriptors pass.
const acceptPause = 50 * time.Millisecond

// Listener is a port for clients.
type Listener struct {
	net.Listener
	Name string // empty for the default one
	// As in [access.Origin].
	Logins   access.Logins
	Insecure bool
}

// Server serves the connections of a broker's listeners, which share its limits.
type Server struct {
	listener Listener
	named    []Listener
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
	s := newServer(Listener{Listener: l}, m, logger, lim)
	s.start()
	return s
}

func (s *Server) start() {
	s.running.Go(func() { s.accept(&s.listener) })
	for _, l := range s.named {
		s.running.Go(func() { s.accept(&l) })
	}
}

func newServer(l Listener, m *Mux, logger *slog.Logger, lim limits) *Server {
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

// Close closes the listeners and every connection, and waits for the handlers
// to return.
func (s *Server) Close() error {
	// The listeners go first, or a client could reconnect in between. franz-go fails
	// its sends for good when a new connection ends with no answer.
	var errs []error
	for _, l := range append([]Listener{s.listener}, s.named...) {
		if err := l.Close(); !errors.Is(err, net.ErrClosed) {
			errs = append(errs, err)
		}
	}
	s.stop()
	s.running.Wait()
	return errors.Join(errs...)
}

func (s *Server) accept(l *Listener) {
	for {
		socket, err := l.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			s.warn("cannot accept a client connection", "err", err)
			if !notify.Sleep(s.ctx, acceptPause, nil) {
				return
			}
		case s.connections.Add(1) > int64(s.limits.connections):
			s.connections.Add(-1)
			s.warn("refused a client: too many connections", "client", socket.RemoteAddr(), "limit", s.limits.connections)
			socket.Close()
		default:
			s.running.Go(func() {
				defer s.connections.Add(-1)
				newConn(s, l, socket).serve()
			})
		}
	}
}

func (s *Server) warn(message string, args ...any) {
	if s.warnings.Allow() {
		s.logger.Warn(message, args...)
	}
}
