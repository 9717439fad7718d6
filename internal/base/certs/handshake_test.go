package certs

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type logBook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBook) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBook) count(words string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), words)
}

func (b *logBook) await(t *testing.T, words string) {
	t.Helper()
	wait.For(t, "the log to say "+words, func() bool { return b.count(words) > 0 })
}

func open(t *testing.T, cfg Config) (*Broker, *logBook) {
	t.Helper()
	log := new(logBook)
	b, err := Open(cfg, nil, false, slog.New(slog.NewTextHandler(log, nil)))
	must(t, err)
	return b, log
}

// serve tells each connection the user that it is taken for, and hangs up.
func serve(t *testing.T, wrap func(net.Listener) net.Listener) (address string) {
	t.Helper()
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	l := wrap(plain)
	t.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			if secured, ok := conn.(*tls.Conn); ok {
				name, _ := User(secured.ConnectionState())
				fmt.Fprintf(conn, "<%s>", name)
			}
			conn.Close()
		}
	}()
	return plain.Addr().String()
}

func dial(t *testing.T, address string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// answer is what serve said, or the error.
func answer(conn net.Conn, err error) string {
	var text []byte
	if err == nil {
		defer conn.Close()
		text, err = io.ReadAll(conn)
	}
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// client trusts f, and shows the certificate in files, even an expired one.
func (f folder) client(t *testing.T, files Config) *tls.Config {
	t.Helper()
	pool, err := ReadAuthorities(f.path("ca.crt"))
	must(t, err)
	cfg := &tls.Config{RootCAs: pool}
	if files.Cert != "" {
		pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
		must(t, err)
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return cfg
}

func TestWhomEachPortAdmits(t *testing.T) {
	f, other := newFolder(t), newFolder(t)
	const (
		none    = "it requires a client certificate"
		foreign = "it does not trust the authority that signed our certificate"
		expired = "it finds our certificate expired"
	)
	callers := []*tls.Config{
		f.client(t, Config{}), f.client(t, f.config("user-alice")), f.client(t, f.config("broker-2")),
		f.client(t, other.config("broker-2")), f.client(t, f.config("broker-4")),
	}
	for name, port := range map[string]struct {
		mutual  bool
		listen  func(*Broker, net.Listener) net.Listener
		answers []string // to callers
		logged  []string
	}{
		"client": {false, (*Broker).ListenForClients, []string{"<>", "<alice>", "<>", foreign, expired}, nil},
		"mutual": {true, (*Broker).ListenForClients, []string{none, "<alice>", "<>", foreign, expired}, []string{"didn't provide a certificate"}},
		"Raft": {
			false, (*Broker).ListenForPeers, []string{none, "it refused our certificate", "<>", foreign, expired},
			[]string{"didn't provide a certificate", "its certificate is not a broker's"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := f.config("broker-1")
			cfg.Mutual = port.mutual
			b, log := open(t, cfg)
			address := serve(t, func(l net.Listener) net.Listener { return port.listen(b, l) })
			for i, caller := range callers {
				if got := answer(Handshake(t.Context(), dial(t, address), address, caller)); !strings.Contains(got, port.answers[i]) {
					t.Errorf("caller %d got %q, want %q", i, got, port.answers[i])
				}
			}
			for range 3 {
				plain := dial(t, address)
				_, err := plain.Write([]byte("raftwood, in the clear"))
				if got := answer(plain, err); got != string(plainAlert) {
					t.Errorf("a plain caller got %q", got)
				}
			}
			for _, cause := range append(port.logged, "authority that is not trusted here", "its certificate expired at", "it does not speak TLS") {
				if log.await(t, cause); log.count(cause) != 1 {
					t.Errorf("%q is logged %d times", cause, log.count(cause))
				}
			}
		})
	}
}

func TestWithoutAnAuthorityNoCertificateNamesAUser(t *testing.T) {
	f := newFolder(t)
	b, _ := open(t, Config{Cert: f.path("broker-1.crt"), Key: f.path("broker-1.key")})
	address := serve(t, b.ListenForClients)
	if got := answer(Handshake(t.Context(), dial(t, address), address, f.client(t, f.config("user-alice")))); got != "<>" {
		t.Errorf("got %q", got)
	}
}

func TestWhomABrokerDials(t *testing.T) {
	f, other := newFolder(t), newFolder(t)
	serving := func(files Config) func(net.Listener) net.Listener {
		pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
		must(t, err)
		return func(l net.Listener) net.Listener {
			return listen(l, &tls.Config{Certificates: []tls.Certificate{pair}}, func(net.Addr, error) {})
		}
	}
	// An authority of the operator's own may sign other servers too.
	authority, _, err := authorityIn(string(f), time.Now())
	must(t, err)
	web, err := brokerTemplate(0, []string{"127.0.0.1"})
	must(t, err)
	web.Subject.OrganizationalUnit, web.NotAfter = nil, time.Now().Add(year)
	files, err := pairFiles(f.path("web"), web, authority)
	must(t, errors.Join(err, writeAll(string(f), files)))

	b, log := open(t, f.config("broker-1"))
	for cause, wrap := range map[string]func(net.Listener) net.Listener{
		"authority that is not trusted": serving(other.config("broker-2")),
		"is for the hosts":              serving(f.config("broker-3")),
		"its certificate expired at":    serving(f.config("broker-4")),
		"is not a broker's":             serving(f.config("web")),
		"as a port without TLS does":    func(l net.Listener) net.Listener { return l },
	} {
		_, err := b.DialPeers(nil)(t.Context(), 2, serve(t, wrap))
		wantError(t, err, cause)
		log.await(t, cause)
	}
	if got := answer(b.DialPeers(nil)(t.Context(), 2, serve(t, serving(f.config("broker-2"))))); got != "<>" {
		t.Errorf("got %q", got)
	}
}

func TestSilentConnectionsHoldNobodyUp(t *testing.T) {
	f := newFolder(t)
	b, log := open(t, f.config("broker-1"))
	limited := func(limit int, timeout time.Duration) string {
		return serve(t, func(plain net.Listener) net.Listener {
			l := b.ListenForClients(plain).(*listener)
			l.limit, l.timeout = limit, timeout
			return l
		})
	}
	address := limited(2, time.Hour)
	oldest := dial(t, address)
	dial(t, address) // still silent when the listener closes
	if got := answer(Handshake(t.Context(), dial(t, address), address, f.client(t, Config{}))); got != "<>" {
		t.Errorf("got %q", got)
	}
	answer(oldest, nil)
	log.await(t, "too many TLS handshakes")

	answer(dial(t, limited(2, time.Millisecond)), nil)
	log.await(t, "no TLS handshake within 1ms")
}

func TestListenersShareTheLimitOnHandshakes(t *testing.T) {
	f := newFolder(t)
	b, log := open(t, f.config("broker-1"))
	var secure []net.Listener
	for range 2 {
		plain, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		l := b.ListenForClients(plain).(*listener)
		l.limit, l.timeout = 2, time.Hour
		secure = append(secure, l)
		t.Cleanup(func() { l.Close() })
	}
	ShareHandshakes(secure...)
	var silent []net.Conn
	for _, l := range secure {
		go l.Accept() //nolint:errcheck // it ends with the listener
		silent = append(silent, dial(t, l.Addr().String()))
		wait.For(t, "the first listener to count the handshake", func() bool {
			first := secure[0].(*listener)
			first.mu.Lock()
			defer first.mu.Unlock()
			return first.pending.Len() == len(silent)
		})
	}
	dial(t, secure[1].Addr().String())
	log.await(t, "too many TLS handshakes")
	if got := answer(silent[0], nil); got != "" {
		t.Errorf("the oldest connection, of the other listener, got %q", got)
	}
}

func TestARenewedCertificateIsUsedOnceItIsWhole(t *testing.T) {
	f := newFolder(t)
	f.issue(t, Order{Brokers: map[int32][]string{5: {"127.0.0.1"}}, Validity: time.Hour})
	b, log := open(t, f.config("broker-5"))
	log.await(t, "needs renewing")
	address := serve(t, b.ListenForClients)
	serves := func(want string) {
		t.Helper()
		conn, err := Handshake(t.Context(), dial(t, address), address, f.client(t, Config{}))
		must(t, err)
		if got := conn.(dialed).ConnectionState().PeerCertificates[0].Subject.CommonName; got != want {
			t.Errorf("the port shows the certificate of %s, want %s", got, want)
		}
	}
	must(t, os.Remove(f.path("broker-5.crt")))
	serves("broker 5")
	must(t, os.Rename(f.path("broker-2.crt"), f.path("broker-5.crt")))
	serves("broker 5")
	log.await(t, "the old certificate stays in use")
	must(t, os.Rename(f.path("broker-2.key"), f.path("broker-5.key")))
	serves("broker 2")
	log.await(t, "is renewed")
}
