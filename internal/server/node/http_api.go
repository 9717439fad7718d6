package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/gateway/httpapi"
)

// apiService carries the questions that the brokers' APIs ask each other.
const apiService = "http-api"

// api returns the handler for /v1, which the caller must close.
func (n *Node) api() *httpapi.API {
	api := httpapi.New(httpapi.Config{
		ID: n.host.ID(), Addr: n.ports.Addr(), TLS: n.ports.tls.ClientConfig(), Insecure: n.ports.guard.Insecure, Gate: n.gate, Quotas: n.quotas,
		Level: func() formats.Level { return n.controller.Image().FeatureLevel() },
		Call: func(ctx context.Context, broker int32, request []byte) ([]byte, error) {
			return n.host.Call(ctx, broker, apiService, request)
		},
	})
	n.host.Handle(apiService, func(_ context.Context, _ int32, request []byte) ([]byte, error) { return api.Answer(request) })
	return api
}

// CheckAPIMode refuses what cannot be HTTPConfig.API.
func CheckAPIMode(mode string) error {
	_, err := apiRule(mode, false, netip.Addr{})
	return err
}

func (p *Ports) apiRule(mode string) (func(netip.Addr) error, error) {
	bound, _ := p.socket.Addr().(*net.TCPAddr)
	return apiRule(mode, p.guard.Login, bound.AddrPort().Addr().Unmap())
}

// apiRule returns web.Config.RefuseAPI. An HTTP port may have been opened to a wider network than the client
// port, for metrics, by its address or by a firewall. So by default other machines get the API only where
// they must log in, and at an address at which the client port listens too.
func apiRule(mode string, login bool, clients netip.Addr) (func(local netip.Addr) error, error) {
	switch strings.ToLower(strings.TrimSpace(mode)) {
	case "on":
		return nil, nil
	case "off":
		return func(netip.Addr) error { return errors.New("this broker's API is turned off by --http-api") }, nil
	case "", "auto":
		return func(local netip.Addr) error {
			switch {
			case local.IsLoopback():
				return nil
			case !login:
				return errors.New("without authentication, the API is served only on loopback, unless the broker has --http-api on")
			case !clients.IsUnspecified() && clients != local:
				return errors.New("the API is not served at an address at which the client port does not listen, unless the broker has --http-api on")
			}
			return nil
		}, nil
	}
	return nil, fmt.Errorf("the HTTP API is auto, on or off, not %q", mode)
}
