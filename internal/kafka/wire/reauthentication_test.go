package wire

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

// pipes is a listener that works on synctest's clock.
type pipes struct {
	net.Listener
	arriving chan net.Conn
}

func (p pipes) Close() error { close(p.arriving); return nil }

func (p pipes) Accept() (net.Conn, error) {
	if c, open := <-p.arriving; open {
		return c, nil
	}
	return nil, net.ErrClosed
}

func TestReauthentication(t *testing.T) {
	const life, longest = 2 * time.Second, 4 * time.Second
	synctest.Test(t, func(t *testing.T) {
		var withdrawn atomic.Bool
		gate := access.NewGate(access.Config{
			Required: true, AdminPassword: admin.Pass, MaxSession: longest,
			Verify: func(_ context.Context, token string) (access.Token, error) {
				if token == "unknown" {
					return access.Token{}, access.ErrNoVerdict
				}
				return access.Token{User: strings.TrimRight(token, "."), Expiry: time.Now().Add(life), Withdrawn: &withdrawn}, nil
			},
		})
		m, l := NewMux(), pipes{arriving: make(chan net.Conn)}
		Handle(m, 0, 0, func(_ context.Context, c Client, _ *kmsg.DescribeClusterRequest) kmsg.Response {
			return &kmsg.DescribeClusterResponse{ClusterID: c.Rights.User}
		})
		if err := m.Guard(gate, noRules(m)); err != nil {
			t.Fatal(err)
		}
		server := ServeEarly(Listener{Listener: l, Insecure: true}, nil, m, "", nil)
		defer server.Close()
		server.Open(m)
		bearer := func(token string) sasl.Mechanism { return oauth.Auth{Token: token}.AsMechanism() }
		dial := func(as sasl.Mechanism) *wiretest.Conn {
			ours, theirs := net.Pipe()
			l.arriving <- theirs
			c := wiretest.Over(t, ours)
			assertLogin(t, c.Login(as), nil)
			return c
		}
		assertClosedAt := func(c *wiretest.Conn, req kmsg.Request) {
			t.Helper()
			began := time.Now()
			c.Send(req)
			if c.AwaitClose(); time.Since(began) > 0 {
				t.Fatal("the connection was closed only by a timeout")
			}
		}
		sendToken := func(c *wiretest.Conn, token string) *kmsg.SASLAuthenticateRequest {
			wiretest.Ask[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "OAUTHBEARER"})
			return &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("n,,\x01auth=Bearer " + token + "\x01\x01")}
		}

		for _, login := range []struct {
			as   sasl.Mechanism
			user string
			life time.Duration
		}{{bearer("alice" + strings.Repeat(".", 20<<10)), "alice", life}, {admin.AsSha256Mechanism(), admin.User, longest}} {
			c := dial(login.as)
			time.Sleep(login.life + 1) // an idle connection may renew late
			assertLogin(t, c.Login(login.as), nil)
			time.Sleep(login.life)
			assertUser(t, c, login.user)
			time.Sleep(time.Nanosecond)
			assertClosedAt(c, new(kmsg.DescribeClusterRequest))
		}

		c := dial(bearer("alice"))
		if got := wiretest.Ask[*kmsg.SASLAuthenticateResponse](c, sendToken(c, "alice")).SessionLifetimeMillis; got != life.Milliseconds() {
			t.Errorf("the lifetime is %d ms, want %v", got, life)
		}
		assertLogin(t, c.Login(bearer("bob")), kerr.SaslAuthenticationFailed)
		c.AwaitClose()

		c = dial(bearer("alice"))
		assertLogin(t, c.Login(admin.AsSha256Mechanism()), kerr.IllegalSaslState)
		c.AwaitClose()

		c = dial(bearer("alice"))
		sendToken(c, "")
		assertClosedAt(c, new(kmsg.DescribeClusterRequest))

		c = dial(bearer("alice"))
		assertClosedAt(c, sendToken(c, "unknown"))

		c = dial(bearer("alice"))
		sendToken(c, "")
		c.SendBytes(rawFrame(maxTokenLoginBytes+1, kmsg.SASLAuthenticate, 0)[:8])
		c.AwaitClose()

		c = dial(bearer("alice"))
		withdrawn.Store(true)
		assertClosedAt(c, new(kmsg.DescribeClusterRequest))
	})
}
