// Package certs makes a cluster's certificates, and opens TLS connections with
// them. One authority signs brokers and users, and BrokerUnit tells them apart.
package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// BrokerUnit is the organizational unit (OU) in a broker's certificate.
const BrokerUnit = "Raftwood broker"

const maxFileBytes = 1 << 20

func isBroker(cert *x509.Certificate) bool {
	return slices.Contains(cert.Subject.OrganizationalUnit, BrokerUnit)
}

// User returns the common name in a client's verified certificate. A broker's
// certificate names no user.
func User(state tls.ConnectionState) (name string, ok bool) {
	if len(state.VerifiedChains) == 0 || isBroker(state.VerifiedChains[0][0]) {
		return "", false
	}
	name = state.VerifiedChains[0][0].Subject.CommonName
	return name, name != ""
}

func readPEM(path string) ([]byte, error) {
	// A variable that should name a file is easily given the file's content.
	if strings.Contains(path, "-----BEGIN") {
		return nil, errors.New("PEM text is given in place of a file's name")
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxFileBytes:
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileBytes>>20)
	case !bytes.Contains(text, []byte("-----BEGIN")):
		return nil, fmt.Errorf("%s is not a PEM file in UTF-8: it has no -----BEGIN line", path)
	}
	return bytes.ReplaceAll(text, []byte("\ufeff"), nil), nil
}

// ReadAuthorities reads a file of one or more certificates to trust.
func ReadAuthorities(path string) (*x509.CertPool, error) {
	text, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no certificate", path)
	}
	return pool, nil
}

// readPair reads a certificate that is valid now, and its key.
func readPair(certPath, keyPath string) (*tls.Certificate, error) {
	cert, err := readPEM(certPath)
	if err != nil {
		return nil, err
	}
	key, err := readPEM(keyPath)
	if err != nil {
		return nil, err
	}
	if bytes.Contains(key, []byte("ENCRYPTED PRIVATE KEY-----")) || bytes.Contains(key, []byte("4,ENCRYPTED")) {
		return nil, fmt.Errorf("%s is encrypted; give a key without a passphrase", keyPath)
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", certPath, keyPath, err)
	}
	if pair.Leaf, err = x509.ParseCertificate(pair.Certificate[0]); err != nil {
		return nil, fmt.Errorf("%s: %w", certPath, err)
	}
	if now := time.Now(); now.Before(pair.Leaf.NotBefore) || now.After(pair.Leaf.NotAfter) {
		return nil, fmt.Errorf("%s %s", certPath, outOfDate(pair.Leaf))
	}
	return &pair, nil
}

// Identity is a certificate and its key, which follow their files.
type Identity struct {
	paths [2]string
	// check may refuse a pair, and renewed hears of every change to the files.
	check   func(*tls.Certificate) error
	renewed func(*tls.Certificate, error)

	mu    sync.Mutex
	seen  [2]os.FileInfo
	pair  *tls.Certificate
	stale bool // the files were refused, and are tried again
}

// OpenIdentity reads a client's certificate and key.
func OpenIdentity(cert, key string) (*Identity, error) {
	id := &Identity{paths: [2]string{cert, key}, check: func(*tls.Certificate) error { return nil }, renewed: func(*tls.Certificate, error) {}}
	return id, id.open()
}

func (id *Identity) open() error {
	id.changed()
	return id.read()
}

func (id *Identity) read() error {
	pair, err := readPair(id.paths[0], id.paths[1])
	if err == nil {
		err = id.check(pair)
	}
	if err == nil {
		id.pair = pair
	}
	return err
}

// changed reports whether either file differs from the last time it was asked.
func (id *Identity) changed() (changed bool) {
	for i, path := range id.paths {
		now, err := os.Stat(path)
		if err != nil || !now.Mode().IsRegular() {
			continue
		}
		was := id.seen[i]
		if was == nil || !os.SameFile(was, now) || !was.ModTime().Equal(now.ModTime()) || was.Size() != now.Size() || was.Mode() != now.Mode() {
			id.seen[i], changed = now, true
		}
	}
	return changed
}

// current returns the last pair that was good, so files that are half replaced
// do no harm.
func (id *Identity) current() *tls.Certificate {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.changed() || id.stale {
		err := id.read()
		id.stale = err != nil
		id.renewed(id.pair, err)
	}
	return id.pair
}

// Present is a tls.Config.GetClientCertificate. It offers the certificate even
// to a server that lists other authorities, which can then name the cause.
func (id *Identity) Present(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	return id.current(), nil
}
