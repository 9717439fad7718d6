package kafka

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/raftwood/raftwood/internal/client"
)

// connect opens a link, and logs in if the credentials have a user or a token.
func (t *topic) connect(ctx context.Context, address string, partitions []int32) (*link, error) {
	mechanism, err := client.Mechanism(t.config.Credentials)
	if err != nil {
		return nil, err
	}
	conn, err := client.Dial(ctx, address, t.config.Credentials)
	if err != nil {
		return nil, err
	}
	l := &link{Conn: conn, in: bufio.NewReader(conn), partitions: partitions}
	if mechanism == nil {
		return l, nil
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := l.logIn(ctx, address, mechanism); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("log in at %s: %w", address, err)
	}
	return l, nil
}

func (l *link) logIn(ctx context.Context, address string, mechanism sasl.Mechanism) error {
	hello := kmsg.SASLHandshakeResponse{Version: 1}
	if err := l.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism.Name()}, &hello); err != nil {
		return err
	}
	if err := kerr.ErrorForCode(hello.ErrorCode); err != nil {
		return err
	}
	session, next, err := mechanism.Authenticate(ctx, address)
	for done := false; !done && err == nil; {
		answer, asked := kmsg.SASLAuthenticateResponse{Version: 1}, time.Now()
		if err := l.ask(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: next}, &answer); err != nil {
			return err
		}
		if err := client.Refusal(answer.ErrorCode, answer.ErrorMessage); err != nil {
			return err
		}
		if answer.SessionLifetimeMillis > 0 {
			l.expires = asked.Add(time.Duration(answer.SessionLifetimeMillis) * time.Millisecond)
		}
		done, next, err = session.Challenge(answer.SASLAuthBytes)
	}
	return err
}

var errExpired = errors.New("the login has expired, and the lean client does not re-authenticate: use kgo or sdk, or a login that outlasts the run")

// explain makes the loss of a link final once its login has expired. A new link would put a pause,
// and at acks=0 a loss, into the figures.
func (l *link) explain(err error) error {
	if transient(err) && !l.expires.IsZero() && time.Now().After(l.expires) {
		return errExpired
	}
	return err
}

func (l *link) ask(req kmsg.Request, into kmsg.Response) error {
	if _, err := l.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, req, 0)); err != nil {
		return err
	}
	return l.read(new([]byte), into)
}
