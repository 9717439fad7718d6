package kafka

import (
	"bufio"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/raftwood/raftwood/internal/client"
)

// connect opens a link, and logs in if the credentials have a user.
func (t *topic) connect(ctx context.Context, address string, partitions []int32) (*link, error) {
	mechanism, err := client.Mechanism(t.config.Credentials)
	if err != nil {
		return nil, err
	}
	conn, err := client.Dial(ctx, address, t.config.Credentials)
	if err != nil {
		return nil, err
	}
	l := &link{conn, bufio.NewReader(conn), partitions}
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
		var answer kmsg.SASLAuthenticateResponse
		if err := l.ask(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: next}, &answer); err != nil {
			return err
		}
		if err := client.Refusal(answer.ErrorCode, answer.ErrorMessage); err != nil {
			return err
		}
		done, next, err = session.Challenge(answer.SASLAuthBytes)
	}
	return err
}

func (l *link) ask(req kmsg.Request, into kmsg.Response) error {
	if _, err := l.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, req, 0)); err != nil {
		return err
	}
	return l.read(new([]byte), into)
}
