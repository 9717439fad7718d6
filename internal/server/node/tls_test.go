package node

import (
	"errors"
	"testing"

	"github.com/raftwood/raftwood/internal/base/certs"
	"github.com/raftwood/raftwood/test/rig/certstest"
)

// The checks are called by themselves, so that nothing here can open a port.
func TestWhichPortsAreExposed(t *testing.T) {
	set := certstest.New(t)
	tls := certs.Config{Cert: set.BrokerCert, Key: set.BrokerKey, CA: set.CA}
	mutual := tls
	mutual.Mutual = true
	const home = "127.0.0.1:1"
	for name, want := range map[string]struct {
		guard                  Guard
		clientsOpen, peersOpen bool
	}{
		"nothing":  {Guard{}, true, true},
		"TLS":      {Guard{TLS: tls}, true, false},
		"login":    {Guard{Login: true}, false, true},
		"mutual":   {Guard{TLS: mutual}, false, false},
		"insecure": {Guard{Insecure: true}, false, false},
	} {
		for address, reachable := range map[string]bool{
			home: false, "127.8.9.10:1": false, "[::1]:1": false, "[::ffff:127.0.0.1]:1": false, "localhost:1": false,
			":1": true, "0.0.0.0:1": true, "[::]:1": true, "192.0.2.1:1": true, "[2001:db8::1]:1": true,
		} {
			_, clients := want.guard.prepare(address, "localhost", home)
			_, peers := want.guard.prepare(home, "localhost", address)
			for port, got := range map[string]error{"client": clients, "HTTP": want.guard.CheckHTTP(address), "Raft": peers} {
				refuse := reachable && (port == "Raft" && want.peersOpen || port != "Raft" && want.clientsOpen)
				if exposed, ok := errors.AsType[*ExposedError](got); ok != refuse || ok && exposed.Port != port || !ok && got != nil {
					t.Errorf("with %s, the %s port at %s: %v", name, port, address, got)
				}
			}
		}
	}
}
