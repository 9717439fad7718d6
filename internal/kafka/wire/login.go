package wire

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/certs"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

const (
	// maxLoginBytes limits a request from a client that has yet to log in.
	maxLoginBytes = 4 << 10
	// maxTokenLoginBytes takes its place for one that is about to send a token.
	maxTokenLoginBytes = 32 << 10
)

var errOutOfTurn = kafkaerr.New(kerr.IllegalSaslState, "a login is one SaslHandshake and then SaslAuthenticate, before any other request but ApiVersions, and is repeated only if it has a lifetime, with the same mechanism")

// login is how far a connection is in saying who it is. The reader and the
// responder share it without a lock, since nothing is read while a SASL request
// is unanswered.
type login struct {
	rights   *access.Rights // nil while the client has yet to log in
	exchange *access.Login  // under way
	bare     bool           // its messages come without headers, after SaslHandshake 0
	over     bool           // it is too late to begin one

	mechanism string
	// For a login with a lifetime, which the client renews in time (KIP-368).
	lifetime time.Duration
	expires  time.Time
	renewing string // the user, while it logs in again

	voucher string         // the last that was redeemed
	vouched *access.Rights // what it gave
}

// redeem takes a voucher off the client's id, and puts the client at the address
// that it proves. A voucher is for one user, so it counts only after the login.
func (l *login) redeem(client *Client) error {
	voucher, name := access.CutVoucher(client.ID)
	if voucher == "" || l.rights == nil || !l.over {
		return nil
	}
	if voucher != l.voucher {
		rights, err := l.rights.Redeem(voucher)
		if err != nil {
			return err
		}
		l.voucher, l.vouched = strings.Clone(voucher), rights
	}
	client.ID, client.Host, client.Rights = name, l.vouched.Addr.String(), l.vouched
	return nil
}

// greet finds what a new connection may do without SASL.
func (c *conn) greet() error {
	gate, user := c.server.mux.Load().gate, ""
	if secure, ok := c.socket.(*tls.Conn); ok {
		c.server.unauthenticated.enter(c)
		if err := secure.HandshakeContext(c.ctx); err != nil {
			return fmt.Errorf("TLS: %w", err)
		}
		c.server.unauthenticated.leave(c)
		user, _ = certs.User(secure.ConnectionState())
	}
	if c.login.rights = gate.Greet(c.origin(), user); c.login.rights == nil {
		c.server.unauthenticated.enter(c)
	}
	return nil
}

func (c *conn) origin() access.Origin {
	return access.Origin{Host: c.host, Encrypted: c.encrypted(), Insecure: c.listener.Insecure, Logins: c.listener.Logins}
}

// admit refuses, unread, a request that the connection may not make as yet, or any more.
func (c *conn) admit(p preamble) error {
	preliminary := p.route.sasl != nil || p.key == kmsg.ApiVersions.Int16()
	switch l := &c.login; {
	case l.rights != nil && l.rights.Lapsed():
		return errLapsed
	case p.route.sasl == nil && !l.expires.IsZero() && time.Now().After(l.expires):
		return errExpired
	case l.rights != nil:
		l.over = l.over || !preliminary
	case !preliminary:
		return fmt.Errorf("it sent %s without logging in; is the client set to use SASL?", kmsg.NameForKey(p.key))
	default:
		return l.checkSize(int64(p.size))
	}
	return nil
}

// endPoll keeps a long poll from returning records that arrive after the login has expired.
func (l *login) endPoll(request kmsg.Request) {
	if l.expires.IsZero() {
		return
	}
	left := int32(max(time.Until(l.expires).Milliseconds(), 0))
	switch req := request.(type) {
	case *kmsg.FetchRequest:
		req.MaxWaitMillis = min(req.MaxWaitMillis, left)
	case *kmsg.ShareFetchRequest:
		req.MaxWaitMillis = min(req.MaxWaitMillis, left)
	}
}

func (l *login) checkSize(size int64) error {
	limit := int64(maxLoginBytes)
	if l.exchange.CarriesToken() {
		limit = maxTokenLoginBytes
	}
	if size > limit {
		return fmt.Errorf("a request before login is over the limit of %d bytes", limit)
	}
	return nil
}

// saslHandshake gives up whatever the connection had from its certificate or its last login.
func (c *conn) saslHandshake(request kmsg.Request) (kmsg.Response, error) {
	req, l, gate := request.(*kmsg.SASLHandshakeRequest), &c.login, c.server.mux.Load().gate
	var err error
	switch {
	case !l.over:
		*l = login{over: true, bare: req.Version == 0, mechanism: req.Mechanism}
		c.server.unauthenticated.enter(c)
	case l.rights != nil && !l.expires.IsZero() && req.Version > 0 && req.Mechanism == l.mechanism:
		// It does not count as unauthenticated, or strangers could crowd it out.
		*l = login{over: true, mechanism: l.mechanism, expires: l.expires, renewing: l.rights.User}
	default:
		err = errOutOfTurn
	}
	if err == nil {
		l.exchange, err = gate.Begin(req.Mechanism, c.origin())
	}
	return &kmsg.SASLHandshakeResponse{Version: req.Version, ErrorCode: kafkaerr.Code(err), SupportedMechanisms: gate.Offered(c.origin())}, err
}

func (c *conn) saslAuthenticate(request kmsg.Request) (kmsg.Response, error) {
	req := request.(*kmsg.SASLAuthenticateRequest)
	answer, lifetime, err := c.stepLogin(req.SASLAuthBytes)
	if errors.Is(err, access.ErrNoVerdict) {
		c.close(err) // clients retry after a lost connection, and give up after any error code
	}
	return &kmsg.SASLAuthenticateResponse{
		Version: req.Version, ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err),
		SASLAuthBytes: answer, SessionLifetimeMillis: lifetime.Milliseconds(),
	}, err
}

// stepLogin returns a lifetime only at the end of a login that has one.
func (c *conn) stepLogin(message []byte) (answer []byte, lifetime time.Duration, err error) {
	l := &c.login
	if l.exchange == nil {
		return nil, 0, errOutOfTurn
	}
	answer, rights, err := l.exchange.Step(c.ctx, message)
	switch {
	case rights == nil:
		return answer, 0, err
	case l.renewing != "" && l.renewing != rights.User:
		return nil, 0, errOtherUser
	}
	*l = login{rights: rights, over: true, mechanism: l.mechanism}
	if lifetime = rights.Lifetime(); lifetime > 0 {
		l.lifetime, l.expires = lifetime, time.Now().Add(lifetime)
	}
	c.server.unauthenticated.leave(c)
	c.server.authenticated.add(c, rights)
	return answer, lifetime, nil
}

// serveSASL has a call close the connection once it has told of a failure.
func (c *conn) serveSASL(next *call, step func(*conn, kmsg.Request) (kmsg.Response, error)) {
	next.serve = func(_ context.Context, _ Client, req kmsg.Request) Body {
		var resp kmsg.Response
		resp, next.fatal = step(c, req)
		return message{resp}
	}
}

// answerBareMessage serves a SASL message that has only its size in front. There
// is no way to tell of a failure but to close.
func (c *conn) answerBareMessage(deadline time.Time) error {
	var head [sizeBytes]byte
	if err := c.fill(head[:], deadline); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(head[:])
	if err := c.login.checkSize(int64(size)); err != nil {
		return err
	}
	message := make([]byte, size)
	if err := c.fill(message, deadline); err != nil {
		return err
	}
	answer, _, err := c.stepLogin(message)
	if err != nil {
		return err
	}
	_, err = c.socket.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(answer))), answer...))
	return err
}

var (
	errLapsed    = errors.New("its user was deleted or had its password changed, or the key of its token was withdrawn")
	errExpired   = errors.New("its login has expired, and it did not re-authenticate")
	errOtherUser = kafkaerr.New(kerr.SaslAuthenticationFailed, "a connection cannot re-authenticate as another user")
)
