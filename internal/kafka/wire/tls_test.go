package wire

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/edsrzf/mmap-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/certstest"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

// secure is a fixture behind TLS.
type secure struct {
	*fixture
	certs certstest.Set
}

func (s secure) pair(name string) []tls.Certificate {
	pair, err := tls.LoadX509KeyPair(filepath.Join(s.certs.Dir, name+".crt"), filepath.Join(s.certs.Dir, name+".key"))
	if err != nil {
		s.t.Fatal(err)
	}
	return []tls.Certificate{pair}
}

func startTLS(t *testing.T, under func(*fixture, net.Listener) net.Listener) secure {
	s := secure{certs: certstest.New(t)}
	startOn(t, nil, func(f *fixture, l net.Listener) net.Listener {
		s.fixture = f
		return tls.NewListener(under(f, l), &tls.Config{
			Certificates: s.pair("broker-1"), ClientCAs: s.certs.Trust(t).RootCAs, ClientAuth: tls.VerifyClientCertIfGiven, DynamicRecordSizingDisabled: true,
		})
	})
	return s
}

func asItIs(_ *fixture, l net.Listener) net.Listener { return l }

func (s secure) connect(adjust func(*tls.Config)) *wiretest.Conn {
	cfg := s.certs.Trust(s.t)
	if adjust != nil {
		adjust(cfg)
	}
	socket, err := tls.Dial("tcp", s.listener.Addr().String(), cfg)
	if err != nil {
		s.t.Fatal(err)
	}
	return wiretest.Over(s.t, socket)
}

func TestACertificateNamesAUserUntilALoginDoes(t *testing.T) {
	s := startTLS(t, guard)
	s.certs.User(t, "alice")
	showing := func(name string) *wiretest.Conn {
		return s.connect(func(c *tls.Config) { c.Certificates = s.pair(name) })
	}
	password := plain.Auth{User: admin.User, Pass: admin.Pass}.AsMechanism()

	c := showing("user-alice")
	assertUser(t, c, "alice")
	assertLogin(t, c.Login(password), kerr.IllegalSaslState)

	c = showing("user-alice")
	assertLogin(t, c.Login(password), nil)
	assertUser(t, c, access.Admin)

	halfway := showing("user-alice")
	wiretest.Ask[*kmsg.SASLHandshakeResponse](halfway, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	for _, nobody := range []*wiretest.Conn{halfway, showing("broker-1"), s.connect(nil)} {
		nobody.Send(heartbeat("ok"))
		nobody.AwaitClose()
	}
}

func TestSplicedPartsShareTLSRecords(t *testing.T) {
	s := startTLS(t, func(f *fixture, l net.Listener) net.Listener { return countingListener{l, f} })
	c, clear, req := s.connect(nil), start(t, nil).dial(), fetchParts(3000)
	c.Send(req)
	clear.Send(req)
	want := clear.ReceiveBody(req)
	if !bytes.Equal(c.ReceiveBody(req), want) {
		t.Fatal("the body differs under TLS")
	}
	if got, full := s.writes.Load(), int64(len(want)/tlsRecordBytes); got > full+full/8 {
		t.Errorf("%d writes for what fills %d records", got, full)
	}
}

func TestAHangUpIsSeenThroughTLS(t *testing.T) {
	s := startTLS(t, asItIs)
	c := s.connect(nil)
	c.Send(heartbeat("hold"), produce("ok", 10_000))
	s.await("blocked handlers", &s.blocked, 1)
	c.Close()
	s.await("connections", &s.connections, 0)
}

type borrowed struct {
	*fixture
	part []byte
}

func (b borrowed) AppendTo(r *Reply) { r.Splice([][]byte{b.part}) }
func (b borrowed) Release()          { b.released.Add(1) }

func TestAFaultWhileEncryptingCostsOnlyItsConnection(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "segment"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	beyondTheEnd, err := mmap.MapRegion(file, 1<<20, mmap.RDONLY, 0, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = beyondTheEnd.Unmap() })
	s := startTLS(t, func(f *fixture, l net.Listener) net.Listener {
		HandleBody(f.handlers, 0, 0, func(_ context.Context, _ Client, req *kmsg.EndTxnRequest) Body {
			return borrowed{f, beyondTheEnd[:req.ProducerID]}
		})
		return l
	})
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		for _, size := range []int64{100, 1 << 20} {
			c := s.connect(func(c *tls.Config) { c.MaxVersion = version })
			c.Send(&kmsg.EndTxnRequest{ProducerID: size})
			if n, _ := io.Copy(io.Discard, c); n > 8 {
				t.Errorf("%d bytes came", n)
			}
		}
	}
	s.await("releases", &s.released, 4)
	s.await("connections", &s.connections, 0)
	wiretest.Ask[*kmsg.HeartbeatResponse](s.connect(nil), heartbeat("ok"))
}
