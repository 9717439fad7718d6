package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"
)

// Mismatch is a handshake's failure that lasts until a setting or a certificate
// changes. Its text is the same each time, and speaks of the other side as "it".
type Mismatch string

func (m Mismatch) Error() string { return "TLS: " + string(m) }

// alerts words what the other side says when it refuses. The package tls shows
// an alert only as text.
var alerts = map[string]Mismatch{
	"tls: certificate required":          "it requires a client certificate, and none is set",
	"tls: unknown certificate authority": "it does not trust the authority that signed our certificate",
	"tls: expired certificate":           "it finds our certificate expired, or not yet valid",
	"tls: bad certificate":               "it refused our certificate; the cause shows on that side",
}

// explain returns a Mismatch if err is one, and otherwise err.
func explain(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		if m, known := alerts[op.Err.Error()]; known {
			return m
		}
		return Mismatch("it refused the handshake: " + strings.TrimPrefix(op.Err.Error(), "tls: "))
	}
	if header, ok := errors.AsType[tls.RecordHeaderError](err); ok && (header.Conn != nil || header.RecordHeader[0] == 0x80) {
		return errPlain
	}
	if failed, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return Mismatch("its certificate " + fault(failed.Err))
	}
	return err
}

const errPlain Mismatch = "it does not speak TLS"

// fault says what is wrong with a certificate that did not verify.
func fault(err error) string {
	if unknown, ok := errors.AsType[x509.UnknownAuthorityError](err); ok && unknown.Cert != nil {
		return fmt.Sprintf("is signed by an authority that is not trusted here, %.100q", unknown.Cert.Issuer.CommonName)
	}
	if host, ok := errors.AsType[x509.HostnameError](err); ok {
		return fmt.Sprintf("is for the hosts %.300q, not for %q", strings.Join(hostsOf(host.Certificate), ","), host.Host)
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return outOfDate(invalid.Cert)
	}
	return "is not valid: " + strings.TrimPrefix(err.Error(), "x509: ")
}

func outOfDate(cert *x509.Certificate) string {
	if time.Now().Before(cert.NotBefore) {
		return "is not valid until " + cert.NotBefore.UTC().Format(time.RFC3339)
	}
	return "expired at " + cert.NotAfter.UTC().Format(time.RFC3339)
}

func hostsOf(cert *x509.Certificate) []string {
	hosts := append([]string(nil), cert.DNSNames...)
	for _, ip := range cert.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}
