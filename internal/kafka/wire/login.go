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

// maxLoginBytes limits a request from a client that has yet to log in.
const maxLoginBytes = 4 << 10

var errOutOfTurn = kafkaerr.New(kerr.IllegalSaslState, "a login is one SaslHandshake and then SaslAuthenticate, before any other request but ApiVersions")

// login is how far a connection is in saying who it is. The reader and the
// responder share it without a lock, since nothing is read while a SASL request
// is unanswered.
type login struct {
	rights   *access.Rights // nil while the client has yet to log in
	exchange *access.Login  // under way
	bare     bool           // its messages come without headers, after SaslHandshake 0
	over     bool           // it is too late to begin one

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
	*client = Client{ID: name, Host: l.vouched.Addr.String(), Rights: l.vouched}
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
	if user == "" && gate.Required() {
		c.server.unauthenticated.enter(c)
	} else {
		c.login.rights = gate.Rights(access.Identify(user, c.host))
	}
	return nil
}

// admit refuses, unread, a request that the connection may not make as yet, or any more.
func (c *conn) admit(p preamble) error {
	preliminary := p.route.sasl != nil || p.key == kmsg.ApiVersions.Int16()
	switch l := &c.login; {
	case l.rights != nil && l.rights.Lapsed():
		return errLapsed
	case l.rights != nil:
		l.over = l.over || !preliminary
	case !preliminary:
		return fmt.Errorf("it sent %s without logging in; is the client set to use SASL?", kmsg.NameForKey(p.key))
	case p.size > maxLoginBytes:
		return errLargeLogin
	}
	return nil
}

var errLargeLogin = fmt.Errorf("a request before login is over the limit of %d bytes", maxLoginBytes)

// saslHandshake gives up whatever the connection had from its certificate.
func (c *conn) saslHandshake(request kmsg.Request) (kmsg.Response, error) {
	req, l := request.(*kmsg.SASLHandshakeRequest), &c.login
	err := errOutOfTurn
	if !l.over {
		*l = login{over: true, bare: req.Version == 0}
		c.server.unauthenticated.enter(c)
		l.exchange, err = c.server.mux.Load().gate.Begin(req.Mechanism, c.host, c.encrypted())
	}
	return &kmsg.SASLHandshakeResponse{Version: req.Version, ErrorCode: kafkaerr.Code(err), SupportedMechanisms: access.Offered(c.encrypted())}, err
}

func (c *conn) saslAuthenticate(request kmsg.Request) (kmsg.Response, error) {
	req := request.(*kmsg.SASLAuthenticateRequest)
	answer, err := c.stepLogin(req.SASLAuthBytes)
	return &kmsg.SASLAuthenticateResponse{
		Version: req.Version, ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err), SASLAuthBytes: answer,
	}, err
}

func (c *conn) stepLogin(message []byte) (answer []byte, err error) {
	if c.login.exchange == nil {
		return nil, errOutOfTurn
	}
	answer, rights, err := c.login.exchange.Step(c.ctx, message)
	if rights != nil {
		c.login = login{rights: rights, over: true}
		c.server.unauthenticated.leave(c)
		c.server.authenticated.add(c, rights)
	}
	return answer, err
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
	if size > maxLoginBytes {
		return errLargeLogin
	}
	message := make([]byte, size)
	if err := c.fill(message, deadline); err != nil {
		return err
	}
	answer, err := c.stepLogin(message)
	if err != nil {
		return err
	}
	_, err = c.socket.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(answer))), answer...))
	return err
}

var errLapsed = errors.New("its user was deleted, or had its password changed")
