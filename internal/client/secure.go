package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/base/certs"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// OrEnvironment returns c, or if that is nil the environment's credentials.
func OrEnvironment(c *credentials.Credentials) (*credentials.Credentials, error) {
	if c != nil {
		return c, nil
	}
	return credentials.Load("")
}

// HasCredentials reports whether c, which may be nil, has a login or TLS.
func HasCredentials(c *credentials.Credentials) bool {
	return c != nil && (c.User != "" || c.Token != nil || c.TLS != nil)
}

// Secure returns the options with which a client uses c, or if that is nil the
// environment's credentials.
func Secure(c *credentials.Credentials) (opts []kgo.Opt, err error) {
	if c, err = OrEnvironment(c); err != nil {
		return nil, err
	}
	if c.TLS != nil {
		opts = append(opts, kgo.Dialer(func(ctx context.Context, _, address string) (net.Conn, error) { return Dial(ctx, address, c) }))
	}
	mechanism, err := Mechanism(c)
	if mechanism != nil {
		opts = append(opts, kgo.SASL(mechanism))
	}
	return opts, err
}

// Dial connects to a broker, with TLS if c says so. It does not log in.
func Dial(ctx context.Context, address string, c *credentials.Credentials) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err != nil || c.TLS == nil {
		return conn, err
	}
	return certs.Handshake(ctx, conn, address, c.TLS)
}

// Mechanism returns how c logs in, or nil if it does not.
func Mechanism(c *credentials.Credentials) (sasl.Mechanism, error) {
	switch {
	case c.Token != nil:
		if c.User != "" || c.Password != nil || c.Mechanism != "" && !strings.EqualFold(c.Mechanism, "OAUTHBEARER") {
			return nil, errors.New("credentials: a login with a token takes no user, password or other mechanism")
		}
		return bearer{c}, nil
	case c.User == "" && c.Password == nil && c.Mechanism == "":
		return nil, nil
	case c.User == "" || c.Password == nil:
		return nil, errors.New("credentials: a login needs both a user and a password")
	}
	login := func(context.Context) (scram.Auth, error) { return scram.Auth{User: c.User, Pass: c.Password()}, nil }
	switch strings.ToUpper(cmp.Or(c.Mechanism, "SCRAM-SHA-512")) {
	case "SCRAM-SHA-512":
		return scram.Sha512(login), nil
	case "SCRAM-SHA-256":
		return scram.Sha256(login), nil
	case "PLAIN":
		if c.TLS == nil {
			return nil, errors.New("credentials: the mechanism PLAIN would show the password to the network, so it needs TLS")
		}
		return plain.Plain(func(context.Context) (plain.Auth, error) { return plain.Auth{User: c.User, Pass: c.Password()}, nil }), nil
	}
	return nil, errors.New("credentials: the mechanism must be SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN")
}

// maxTokenBytes is the brokers' limit. Far over it they hang up, and cannot say why.
const maxTokenBytes = 24 << 10

// bearer is OAUTHBEARER that keeps its token off an open network.
type bearer struct{ *credentials.Credentials }

func (bearer) Name() string { return "OAUTHBEARER" }

func (b bearer) Authenticate(ctx context.Context, address string) (sasl.Session, []byte, error) {
	if host, _, _ := net.SplitHostPort(address); b.TLS == nil && !certs.Loopback(host) {
		return nil, nil, certs.Mismatch("a token would be shown to the network, so it needs TLS")
	}
	token, err := b.Token(ctx)
	if err == nil && (token == "" || len(token) > maxTokenBytes) {
		err = fmt.Errorf("it has %d bytes, and must have 1 to %d", len(token), maxTokenBytes)
	}
	if err != nil {
		return nil, nil, tokenError{err}
	}
	return oauth.Auth{Token: token}.AsMechanism().Authenticate(ctx, address)
}

// tokenError is a failure of Credentials.Token, which the next try may not have.
type tokenError struct{ cause error }

func (e tokenError) Error() string { return "cannot get a token: " + e.cause.Error() }
func (e tokenError) Unwrap() error { return e.cause }

// Denied reports whether err is a refusal of the client's certificate, login or
// rights, or the client's of a broker's certificate. No retry mends those.
func Denied(err error) bool {
	code, _ := errors.AsType[*kerr.Error](err)
	switch code {
	case kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed:
		return true
	}
	return LockedOut(err)
}

// LockedOut reports whether err kept a connection from being set up, for a
// cause that lies in credentials.
func LockedOut(err error) bool {
	_, mismatch := errors.AsType[certs.Mismatch](err)
	return mismatch || errors.Is(err, kerr.SaslAuthenticationFailed) ||
		errors.Is(err, kerr.UnsupportedSaslMechanism) || errors.Is(err, kerr.IllegalSaslState)
}

// RefusedError means that a broker is there, but that it and the client's
// credentials do not agree.
type RefusedError struct {
	brokers string
	cause   error
}

func (e *RefusedError) Error() string {
	return fmt.Sprintf("cannot connect to the broker at %s: %v", e.brokers, e.cause)
}

func (e *RefusedError) Unwrap() error { return e.cause }

// explainRefusal returns a RefusedError for the failure of cl's first request,
// or nil if credentials do not seem to be the cause.
func explainRefusal(cl *kgo.Client, brokers string, err error) error {
	if cause := causeOfRefusal(cl, err); cause != nil {
		return &RefusedError{brokers, cause}
	}
	return nil
}

var errOnlyGreets = errors.New("it hung up after the greeting")

func causeOfRefusal(cl *kgo.Client, err error) error {
	mechanisms, _ := cl.OptValue(kgo.SASL).([]sasl.Mechanism)
	if mismatch, ok := errors.AsType[certs.Mismatch](err); ok {
		return mismatch
	}
	if failed, ok := errors.AsType[tokenError](err); ok {
		return failed
	}
	switch {
	case errors.Is(err, certs.ErrHungUp):
		return certs.ErrHungUp
	case strings.Contains(err.Error(), "tls alert record"): // kgo has no type for it
		return certs.Mismatch("it requires TLS, and the credentials set neither tls-ca nor tls")
	case len(mechanisms) == 0 && errors.Is(err, errOnlyGreets):
		return fmt.Errorf("%w, as it does when it requires a login; the credentials set no user and password", err)
	case len(mechanisms) == 0:
		return nil
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return fmt.Errorf("the login failed: %w", err)
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		return kafkaerr.New(kerr.UnsupportedSaslMechanism, "it does not take a login by %s", mechanisms[0].Name())
	case errors.Is(err, kerr.IllegalSaslState):
		return kafkaerr.New(kerr.IllegalSaslState, "it takes no login, and the credentials set a user")
	}
	return nil
}
