package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"regexp"
	"strings"
	"time"
)

const (
	authorityValidity = 10 * 365 * 24 * time.Hour
	// backdating lets a machine whose clock is behind use a new certificate.
	backdating = time.Hour
)

var (
	hostShape = regexp.MustCompile(`^(\*\.)?([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}$`)
	// userShape also keeps a name fit for a file's name and a credentials file.
	userShape = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$`)
)

func authorityTemplate(now time.Time) *x509.Certificate {
	return &x509.Certificate{
		// The random part shows in a message which of two clusters a certificate is from.
		Subject:   pkix.Name{CommonName: "Raftwood authority " + rand.Text()[:8]},
		NotBefore: now.Add(-backdating), NotAfter: now.Add(authorityValidity),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, MaxPathLenZero: true,
	}
}

func brokerTemplate(id int32, hosts []string) (*x509.Certificate, error) {
	if len(hosts) == 0 {
		return nil, fmt.Errorf("broker %d has no host", id)
	}
	cert := &x509.Certificate{
		Subject:     pkix.Name{CommonName: fmt.Sprintf("broker %d", id), OrganizationalUnit: []string{BrokerUnit}},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		name := strings.ToLower(strings.TrimSuffix(host, "."))
		switch ip := net.ParseIP(strings.Trim(host, "[]")); {
		case ip.IsUnspecified():
			return nil, fmt.Errorf("broker %d: %s is no address that others connect to", id, host)
		case ip != nil:
			cert.IPAddresses = append(cert.IPAddresses, ip)
		case len(name) <= 253 && hostShape.MatchString(name) && strings.Trim(name, "0123456789.") != "":
			cert.DNSNames = append(cert.DNSNames, name)
		default:
			return nil, fmt.Errorf("broker %d: %.300q is not a host name or an IP address, with no port", id, host)
		}
	}
	return cert, nil
}

func userTemplate(name string) (*x509.Certificate, error) {
	if !userShape.MatchString(name) {
		return nil, fmt.Errorf("user %.100q: a name is a letter or digit, and up to 63 more of those or of . _ @ -", name)
	}
	return &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, nil
}

// sign makes a key, and its certificate from template. With a nil authority the
// certificate signs itself.
func sign(template *x509.Certificate, authority *tls.Certificate) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	parent, signer := template, crypto.PrivateKey(key)
	if authority != nil {
		parent, signer = authority.Leaf, authority.PrivateKey
	}
	template.BasicConstraintsValid = true
	cert, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}
