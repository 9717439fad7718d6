package zmtp

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// parseEndpoint takes tcp://HOST:PORT, where either may be *, and ipc://PATH.
func parseEndpoint(endpoint string) (network, address string, err error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(endpoint), "://")
	switch strings.ToLower(scheme) {
	case "ipc":
		if rest != "" {
			return "unix", rest, nil
		}
	case "tcp":
		host, port, err := net.SplitHostPort(rest)
		if port == "*" {
			port = "0"
		}
		if _, portErr := strconv.ParseUint(port, 10, 16); err == nil && portErr == nil && host != "" {
			return "tcp", net.JoinHostPort(strings.TrimPrefix(host, "*"), port), nil
		}
	}
	return "", "", fmt.Errorf("%q is not an endpoint such as tcp://127.0.0.1:5555 or ipc:///run/name.sock", endpoint)
}

// An Endpoint is a resolved address to listen at.
type Endpoint struct{ addr net.Addr }

// Resolve parses an endpoint and looks its host up.
func Resolve(endpoint string) (Endpoint, error) {
	network, address, err := parseEndpoint(endpoint)
	if err != nil {
		return Endpoint{}, err
	}
	if network == "unix" {
		return Endpoint{&net.UnixAddr{Net: network, Name: address}}, nil
	}
	addr, err := net.ResolveTCPAddr(network, address)
	return Endpoint{addr}, err
}

// Local reports whether only this machine can reach the endpoint.
func (e Endpoint) Local() bool {
	tcp, ok := e.addr.(*net.TCPAddr)
	return !ok || tcp.IP.IsLoopback()
}

func (e Endpoint) String() string {
	if e.addr.Network() == "unix" {
		return "ipc://" + e.addr.String()
	}
	return "tcp://" + e.addr.String()
}

func (e Endpoint) listen() (net.Listener, error) {
	if e.addr.Network() == "unix" {
		removeAbandoned(e.addr.String())
	}
	return net.Listen(e.addr.Network(), e.addr.String())
}

// removeAbandoned deletes the socket file that a killed server has left.
func removeAbandoned(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	if conn, err := net.Dial("unix", path); err == nil {
		conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		os.Remove(path)
	}
}
