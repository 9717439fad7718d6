// Package certstest makes certificates for tests.
package certstest

import (
	"crypto/tls"
	"path/filepath"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/base/certs"
)

const life = 365 * 24 * time.Hour

// Set is a new authority, and a certificate for any broker on loopback.
type Set struct{ Dir, CA, BrokerCert, BrokerKey string }

// New makes a Set in a folder that lasts until t ends.
func New(t testing.TB) Set {
	t.Helper()
	dir := t.TempDir()
	s := Set{dir, filepath.Join(dir, "ca.crt"), filepath.Join(dir, "broker-1.crt"), filepath.Join(dir, "broker-1.key")}
	s.issue(t, certs.Order{Brokers: map[int32][]string{1: {"127.0.0.1", "localhost"}}, Validity: life})
	return s
}

// User makes a client certificate, and returns the path of its credentials file.
func (s Set) User(t testing.TB, name string) string {
	t.Helper()
	s.issue(t, certs.Order{Users: []string{name}, Validity: life})
	return filepath.Join(s.Dir, "user-"+name+".conf")
}

// Trust returns the configuration of a client that has no certificate.
func (s Set) Trust(t testing.TB) *tls.Config {
	t.Helper()
	pool, err := certs.ReadAuthorities(s.CA)
	if err != nil {
		t.Fatal(err)
	}
	return &tls.Config{RootCAs: pool}
}

func (s Set) issue(t testing.TB, order certs.Order) {
	t.Helper()
	if _, err := certs.Issue(s.Dir, order); err != nil {
		t.Fatal(err)
	}
}
