package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"
)

// expiryNotice is how long before its certificate expires a broker warns.
const expiryNotice = 30 * 24 * time.Hour

// Config names a broker's files. Without CA no certificate is asked of clients,
// and there can be no Raft port.
type Config struct {
	Cert, Key, CA string
	Mutual        bool // clients must show a certificate
}

// Broker is one broker's side of TLS. A nil *Broker stands for no TLS, and
// passes listeners and dialers through.
type Broker struct {
	cfg         Config
	authorities *x509.CertPool // nil without cfg.CA
	identity    *Identity
	log         *quietLog
}

// Open reads a broker's files, and returns nil if cfg names none. The
// certificate, and each renewal of it, must be valid for hosts and, if peers
// is set, fit for the Raft port. logger may be nil.
func Open(cfg Config, hosts []string, peers bool, logger *slog.Logger) (b *Broker, err error) {
	switch {
	case cfg == Config{}:
		return nil, nil
	case cfg.Cert == "" || cfg.Key == "":
		return nil, errors.New("TLS needs both a certificate and its key")
	case cfg.CA == "" && cfg.Mutual:
		return nil, errors.New("mutual TLS needs the certificate of an authority (CA)")
	case cfg.CA == "" && peers:
		return nil, errors.New("TLS between brokers needs the certificate of their authority (CA)")
	}
	b = &Broker{cfg: cfg, log: newQuietLog(logger)}
	if cfg.CA != "" {
		if b.authorities, err = ReadAuthorities(cfg.CA); err != nil {
			return nil, err
		}
	}
	b.identity = &Identity{
		paths: [2]string{cfg.Cert, cfg.Key}, renewed: b.renewed,
		check: func(pair *tls.Certificate) error { return b.check(pair, hosts, peers) },
	}
	if err := b.identity.open(); err != nil {
		return nil, err
	}
	b.certificate()
	return b, nil
}

// check finds in our own certificate what the other side would refuse.
func (b *Broker) check(pair *tls.Certificate, hosts []string, peers bool) error {
	if peers && !isBroker(pair.Leaf) {
		return fmt.Errorf("%s is not a broker's certificate: its subject lacks OU=%s", b.cfg.Cert, BrokerUnit)
	}
	for _, host := range hosts {
		if err := pair.Leaf.VerifyHostname(host); err != nil {
			return fmt.Errorf("%s %s", b.cfg.Cert, fault(err))
		}
	}
	if !peers {
		return nil
	}
	between := x509.NewCertPool()
	for _, der := range pair.Certificate[1:] {
		if cert, err := x509.ParseCertificate(der); err == nil {
			between.AddCert(cert)
		}
	}
	for _, use := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		opts := x509.VerifyOptions{Roots: b.authorities, Intermediates: between, KeyUsages: []x509.ExtKeyUsage{use}}
		if _, err := pair.Leaf.Verify(opts); err != nil {
			return fmt.Errorf("%s, checked against %s, %s", b.cfg.Cert, b.cfg.CA, fault(err))
		}
	}
	return nil
}

func (b *Broker) renewed(pair *tls.Certificate, err error) {
	if err != nil {
		b.log.warn("the certificate files have changed, but the old certificate stays in use", "cause", err.Error())
		return
	}
	b.log.Info("the certificate is renewed", "expires", pair.Leaf.NotAfter)
}

func (b *Broker) certificate() *tls.Certificate {
	pair := b.identity.current()
	if time.Until(pair.Leaf.NotAfter) < expiryNotice {
		b.log.warn("the certificate needs renewing", "file", b.cfg.Cert, "expires", pair.Leaf.NotAfter)
	}
	return pair
}

// Mutual reports whether clients must show a certificate.
func (b *Broker) Mutual() bool { return b != nil && b.cfg.Mutual }

func (b *Broker) serverConfig(otherwise tls.ClientAuthType) *tls.Config {
	cfg := &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return b.certificate(), nil },
		ClientCAs:      b.authorities,
		ClientAuth:     otherwise,
	}
	if b.cfg.Mutual {
		cfg.ClientAuth = tls.RequireAndVerifyClientCert
	} else if b.authorities == nil {
		cfg.ClientAuth = tls.NoClientCert // or the system's authorities could name users
	}
	return cfg
}

// HTTPConfig returns the configuration of the HTTP port. It asks for a
// certificate only if one is required, as a browser would prompt for it.
func (b *Broker) HTTPConfig() *tls.Config {
	if b == nil {
		return nil
	}
	return b.serverConfig(tls.NoClientCert)
}

// ClientConfig returns the configuration with which this broker reaches the
// cluster's client ports. It passes mutual TLS, but as no user.
func (b *Broker) ClientConfig() *tls.Config {
	if b == nil {
		return nil
	}
	cfg := &tls.Config{RootCAs: b.authorities}
	if b.cfg.Mutual {
		cfg.GetClientCertificate = b.identity.Present
	}
	return cfg
}

// ListenForClients puts TLS on the client port. The listener yields each
// connection as a *tls.Conn whose handshake is done.
func (b *Broker) ListenForClients(plain net.Listener) net.Listener {
	if b == nil {
		return plain
	}
	return listen(plain, b.serverConfig(tls.VerifyClientCertIfGiven), b.refusal("client"))
}

// ListenForPeers puts mutual TLS, for brokers only, on the Raft port.
func (b *Broker) ListenForPeers(plain net.Listener) net.Listener {
	if b == nil {
		return plain
	}
	cfg := b.serverConfig(tls.RequireAndVerifyClientCert)
	cfg.MinVersion, cfg.VerifyConnection, cfg.SessionTicketsDisabled = tls.VersionTLS13, onlyBrokers, true
	return listen(plain, cfg, b.refusal("Raft"))
}

func onlyBrokers(state tls.ConnectionState) error {
	if len(state.VerifiedChains) == 0 || !isBroker(state.VerifiedChains[0][0]) {
		return Mismatch("its certificate is not a broker's")
	}
	return nil
}

func (b *Broker) refusal(port string) func(net.Addr, error) {
	return func(from net.Addr, cause error) {
		host, _, _ := net.SplitHostPort(from.String())
		b.log.warn("refused a connection to the "+port+" port", "from", host, "cause", fmt.Sprintf("%.500s", cause))
	}
}

// Dial connects to another broker's Raft port.
type Dial = func(ctx context.Context, node int32, address string) (net.Conn, error)

// DialPeers puts mutual TLS on what plain dials. A nil plain stands for TCP.
func (b *Broker) DialPeers(plain Dial) Dial {
	if b == nil {
		return plain
	}
	if plain == nil {
		plain = func(ctx context.Context, _ int32, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	cfg := &tls.Config{
		MinVersion: tls.VersionTLS13, RootCAs: b.authorities, VerifyConnection: onlyBrokers,
		GetClientCertificate: b.identity.Present, DynamicRecordSizingDisabled: true,
	}
	return func(ctx context.Context, node int32, address string) (net.Conn, error) {
		conn, err := plain(ctx, node, address)
		if err != nil {
			return nil, err
		}
		conn, err = Handshake(ctx, conn, address, cfg)
		if _, lasting := errors.AsType[Mismatch](err); lasting || errors.Is(err, ErrHungUp) {
			b.log.warn("cannot connect to a broker", "address", address, "cause", err.Error())
		}
		return conn, err
	}
}
