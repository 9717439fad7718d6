package certs

import (
	"net"
	"strings"
)

// Loopback reports whether what is sent to a host stays on this machine, and so
// can do without TLS. It looks no name up.
func Loopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
