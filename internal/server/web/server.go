// Package web is the HTTP port: metrics, health checks, profiles, the console and the API, behind
// the limits and the guards that they share. It starts before its brokers, so
// that health is answered while they wait for their peers.
package web

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"
)

const (
	maxConnections = 256
	maxHeaderBytes = 16 << 10
	maxBodyBytes   = 4 << 20

	headerTimeout = 5 * time.Second // also for a TLS handshake
	readTimeout   = 15 * time.Second
	writeTimeout  = time.Minute
	idleTimeout   = 2 * time.Minute
)

// Config describes a Server. All of it is optional.
type Config struct {
	// Names are the host names that requests may give, beside localhost and IP addresses.
	Names []string
	// Origins are the other sites whose pages may use the API.
	Origins []string
	// RefuseAPI says why the API is not served at one of this machine's addresses. Nil serves it at all.
	RefuseAPI func(local netip.Addr) error
	// If TLS requires a client certificate, the health checks are exempt.
	TLS    *tls.Config
	Logger *slog.Logger
}

// Server serves one port for one broker, or for all those of a process. A nil
// Server has no address, and closes without error.
type Server struct {
	addr    string
	mutual  bool
	http    *http.Server
	crowd   *crowd
	serving sync.WaitGroup

	mu    sync.Mutex
	sites []*site // by broker id; replaced, never changed
}

// Serve takes over l, and serves it until Close.
func Serve(l net.Listener, cfg Config) (*Server, error) {
	names, badName := parseNames(cfg.Names)
	origins, badOrigin := parseOrigins(cfg.Origins)
	if err := cmp.Or(badName, badOrigin); err != nil {
		_ = l.Close()
		return nil, err
	}
	logger := cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	s := &Server{addr: l.Addr().String(), crowd: newCrowd(maxConnections)}
	if cfg.TLS != nil {
		secure := cfg.TLS.Clone()
		if s.mutual = secure.ClientAuth == tls.RequireAndVerifyClientCert; s.mutual {
			secure.ClientAuth = tls.VerifyClientCertIfGiven
		}
		l = tls.NewListener(l, secure)
	}
	s.http = &http.Server{
		Handler:           guard(names, origins, s.routes(cfg)),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       readTimeout,
		WriteTimeout:      writeTimeout,
		IdleTimeout:       idleTimeout,
		ConnState:         s.crowd.track,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
		ErrorLog:  rationedLog(logger),
		Protocols: new(http.Protocols),
	}
	s.http.Protocols.SetHTTP1(true) // so that the limit on connections also bounds requests
	logger.Info("serving HTTP", "address", s.addr)
	s.serving.Go(func() {
		if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("the HTTP port has failed", "error", err)
		}
	})
	return s, nil
}

// Addr returns the bound HOST:PORT.
func (s *Server) Addr() string {
	if s == nil {
		return ""
	}
	return s.addr
}

// Close closes the port and its connections.
func (s *Server) Close() error {
	if s == nil {
		return nil
	}
	err := s.http.Close()
	s.serving.Wait()
	s.crowd.open.Wait()
	return err
}
