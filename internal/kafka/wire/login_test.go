package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

var (
	admin     = scram.Auth{User: access.Admin, Pass: "open sesame"}
	adminGate = access.NewGate(access.Config{Required: true, AdminPassword: admin.Pass})
)

func noRules(m *Mux) map[int16]Rule {
	rules := map[int16]Rule{kmsg.SASLHandshake.Int16(): nil, kmsg.SASLAuthenticate.Int16(): nil}
	for key := range m.routes {
		rules[key] = nil
	}
	return rules
}

// guard turns authentication on, and has DescribeCluster answer with its caller's name.
func guard(f *fixture, l net.Listener) net.Listener {
	Handle(f.handlers, 0, 0, func(_ context.Context, c Client, _ *kmsg.DescribeClusterRequest) kmsg.Response {
		return &kmsg.DescribeClusterResponse{ClusterID: c.Rights.User}
	})
	if err := f.handlers.Guard(adminGate, noRules(f.handlers)); err != nil {
		f.t.Fatal(err)
	}
	return l
}

func assertUser(t *testing.T, c *wiretest.Conn, want string) {
	t.Helper()
	if got := wiretest.Ask[*kmsg.DescribeClusterResponse](c, new(kmsg.DescribeClusterRequest)).ClusterID; got != want {
		t.Fatalf("the connection is %q's, want %q's", got, want)
	}
}

func assertLogin(t *testing.T, got error, want *kerr.Error) {
	t.Helper()
	if want == nil && got != nil || want != nil && !errors.Is(got, want) {
		t.Fatalf("the login gave %v, want %v", got, want)
	}
}

func TestAHandlerWithoutARuleIsNeverServed(t *testing.T) {
	m := NewMux()
	rules := noRules(m)
	Handle(m, 0, 0, func(context.Context, Client, *kmsg.EndTxnRequest) kmsg.Response { return nil })
	if err := m.Guard(adminGate, rules); err == nil || !strings.Contains(err.Error(), "EndTxn") {
		t.Errorf("got %v", err)
	}
	defer func() {
		if recover() == nil {
			t.Error("a handler was added after the guard")
		}
	}()
	Handle(m, 0, 0, func(context.Context, Client, *kmsg.HeartbeatRequest) kmsg.Response { return nil })
}

func TestLogins(t *testing.T) {
	f := startOn(t, nil, guard)
	c := f.dial()
	wiretest.Ask[*kmsg.ApiVersionsResponse](c, new(kmsg.ApiVersionsRequest))
	assertLogin(t, c.Login(admin.AsSha512Mechanism()), nil)
	assertUser(t, c, access.Admin)
	assertLogin(t, c.Login(admin.AsSha512Mechanism()), kerr.IllegalSaslState)
	c.AwaitClose()

	c = f.dial()
	assertLogin(t, c.Login(scram.Auth{User: access.Admin, Pass: "wrong"}.AsSha256Mechanism()), kerr.SaslAuthenticationFailed)
	c.AwaitClose()

	c = f.dial()
	assertLogin(t, c.Login(plain.Auth{User: admin.User, Pass: admin.Pass}.AsMechanism()), kerr.UnsupportedSaslMechanism)
	c.AwaitClose()

	c = f.dial()
	assertLogin(t, kerr.ErrorForCode(wiretest.Ask[*kmsg.SASLAuthenticateResponse](c, new(kmsg.SASLAuthenticateRequest)).ErrorCode), kerr.IllegalSaslState)
	c.AwaitClose()

	c = f.dial()
	handshake := &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"}
	first := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=admin,r=nonce")}
	c.Send(handshake, first, produce("ok", 10))
	c.ReceiveBody(handshake)
	c.ReceiveBody(first)
	c.AwaitClose()
	if f.started.Load() > 0 {
		t.Error("half a login was enough to produce")
	}

	c = f.dial()
	c.SendBytes(rawFrame(maxLoginBytes+1, kmsg.SASLAuthenticate, 0))
	c.AwaitClose()
}

func TestALoginAfterHandshake0HasNoHeaders(t *testing.T) {
	f := startOn(t, nil, guard)
	begin := func() *wiretest.Conn {
		c := f.dial()
		wiretest.Ask[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Mechanism: "SCRAM-SHA-256"})
		return c
	}
	c := begin()
	session, message, err := admin.AsSha256Mechanism().Authenticate(t.Context(), "")
	for done := false; !done && err == nil; {
		c.SendBytes(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...))
		var size uint32
		if err = binary.Read(c, binary.BigEndian, &size); err == nil {
			message, _ = io.ReadAll(io.LimitReader(c, int64(size)))
			done, message, err = session.Challenge(message)
		}
	}
	assertLogin(t, err, nil)
	assertUser(t, c, access.Admin)

	c = begin()
	c.SendBytes(binary.BigEndian.AppendUint32(nil, maxLoginBytes+1))
	c.AwaitClose()
}

func TestALoginHasADeadline(t *testing.T) {
	f := startOn(t, func(l *limits) { l.login = 20 * time.Millisecond }, guard)
	f.dial().AwaitClose()
}

func strangersOf(f *fixture) int {
	f.unauthenticated.mu.Lock()
	defer f.unauthenticated.mu.Unlock()
	return len(f.unauthenticated.deadlines)
}

// renamed gives the first connection an address of its own.
type renamed struct {
	net.Listener
	accepted int
}

type farConn struct{ net.Conn }

func (farConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }

func (l *renamed) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if l.accepted++; l.accepted == 1 && err == nil {
		c = farConn{c}
	}
	return c, err
}

func TestOneAddressCannotKeepOthersFromLoggingIn(t *testing.T) {
	f := startOn(t, func(l *limits) { l.strangers, l.login = 3, time.Hour }, func(f *fixture, l net.Listener) net.Listener {
		return guard(f, &renamed{Listener: l})
	})
	dial := func() *wiretest.Conn {
		c := f.dial()
		wiretest.Ask[*kmsg.ApiVersionsResponse](c, new(kmsg.ApiVersionsRequest))
		return c
	}
	far, member := dial(), dial()
	assertLogin(t, member.Login(admin.AsSha256Mechanism()), nil)
	crowd := []*wiretest.Conn{dial(), dial()}
	for range 5 {
		crowd = append(crowd, dial())
		crowd[0].AwaitClose()
		crowd = crowd[1:]
	}
	assertLogin(t, far.Login(admin.AsSha256Mechanism()), nil)
	assertUser(t, member, access.Admin)
	for _, c := range crowd {
		c.Close()
	}
	wait.For(t, "no connection that has yet to log in", func() bool { return strangersOf(f) == 0 })
}
