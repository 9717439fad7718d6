package web

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"go.uber.org/goleak"

	"github.com/raftwood/raftwood/internal/base/certs"
	"github.com/raftwood/raftwood/test/rig/certstest"
	"github.com/raftwood/raftwood/test/rig/webtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t *testing.T, cfg Config) (*Server, webtest.Port) {
	t.Helper()
	t.Parallel()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	s, err := Serve(l, cfg)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s, webtest.Port{Addr: s.Addr()}
}

// plain returns a broker that is ready, and whose console reads the body and gives its id.
func plain(id int32) Broker {
	yes := func() bool { return true }
	return Broker{
		ID: id, Ready: yes, CaughtUp: yes, Metrics: prometheus.NewRegistry(),
		Admit: func(http.ResponseWriter, *http.Request) bool { return true },
		Console: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, err := io.Copy(io.Discard, r.Body); err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
			fmt.Fprint(w, id)
		}),
	}
}

var everyPath = []string{"/", "/api/topics", "/metrics", "/healthz", "/readyz"}

func TestForeignHostsAreRefused(t *testing.T) {
	s, port := serve(t, Config{Names: []string{" Broker-1.Example. ", "", "::"}})
	s.Attach(plain(1))
	for _, path := range everyPath {
		for _, host := range []string{"localhost", "LOCALHOST:80", "10.1.2.3:8080", "[::1]:8080", "[::1]", "broker-1.example", "BROKER-1.example.:1"} {
			port.Expect(t, path, http.StatusOK, "Host", host)
		}
		for _, host := range []string{"other.example", "localhost.other.example", "127.0.0.1.other.example:80", "x.broker-1.example", "example"} {
			if a := port.Expect(t, path, http.StatusMisdirectedRequest, "Host", host); !strings.Contains(a.Body, "--http-names") {
				t.Errorf("the refusal names no remedy: %s", a.Body)
			}
		}
	}
}

func TestWhatCannotBeAName(t *testing.T) {
	for _, name := range []string{"http://a.example", "a.example:8080", "*.example", "a b", "a/b", "a..b"} {
		if CheckName(name) == nil {
			t.Errorf("%q passes", name)
		}
	}
}

func TestOtherSitesAreRefused(t *testing.T) {
	s, port := serve(t, Config{})
	s.Attach(plain(1))
	for _, c := range []struct {
		method  string
		headers []string
		status  int
	}{
		{"POST", nil, 200},
		{"POST", []string{"Sec-Fetch-Site", "same-origin"}, 200},
		{"POST", []string{"Origin", "http://" + port.Addr}, 200},
		{"POST", []string{"Origin", "http://other.example"}, 403},
		{"DELETE", []string{"Origin", "null"}, 403},
		{"POST", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}, 403},
		{"POST", []string{"Sec-Fetch-Site", "same-site"}, 403},
		{"GET", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}, 200},
		{"GET", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "iframe"}, 403},
		{"GET", []string{"Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "script"}, 403},
	} {
		if a := port.Do(t, c.method, "/api/topics", nil, c.headers...); a.Status != c.status {
			t.Errorf("%s %q: %d, want %d", c.method, c.headers, a.Status, c.status)
		}
	}
}

func TestSizesAreLimited(t *testing.T) {
	s, port := serve(t, Config{})
	s.Attach(plain(1))
	port.Expect(t, "/", http.StatusRequestHeaderFieldsTooLarge, "Cookie", strings.Repeat("c", 2*maxHeaderBytes))
	most := strings.Repeat("b", maxBodyBytes)
	if a := port.Do(t, "POST", "/", strings.NewReader(most)); a.Status != http.StatusOK {
		t.Errorf("a body at the limit: %+v", a)
	}
	if a := port.Do(t, "POST", "/", io.MultiReader(strings.NewReader(most+"b"))); !strings.Contains(a.Body, "too large") {
		t.Errorf("a longer body of no stated length: %+v", a)
	}
	if status := ask(t, dial(t, port), fmt.Sprintf("POST / HTTP/1.0\r\nContent-Length: %d\r\n\r\n", maxBodyBytes+1)); status != http.StatusRequestEntityTooLarge {
		t.Errorf("a longer body, before it is sent: %d", status)
	}
}

func dial(t *testing.T, port webtest.Port) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", port.Addr)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// ask returns 0 if the connection is closed instead of answered.
func ask(t *testing.T, conn net.Conn, request string) (status int) {
	t.Helper()
	_, _ = io.WriteString(conn, request)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0
	}
	must(t, resp.Body.Close())
	return resp.StatusCode
}

const healthRequest = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"

func TestQuietConnectionsMakeWay(t *testing.T) {
	_, port := serve(t, Config{})
	var conns []net.Conn
	for range maxConnections {
		conns = append(conns, dial(t, port))
	}
	port.Expect(t, "/healthz", http.StatusOK)
	if first, last := ask(t, conns[0], healthRequest), ask(t, conns[maxConnections-1], healthRequest); first != 0 || last != http.StatusOK {
		t.Errorf("the oldest connection got %d and the newest %d", first, last)
	}
}

func TestBusyConnectionsStayUntilTheBrokerDetaches(t *testing.T) {
	s, port := serve(t, Config{})
	var entered sync.WaitGroup
	var inside atomic.Int32
	b := plain(1)
	b.Console = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		inside.Add(1)
		defer inside.Add(-1)
		entered.Done()
		_, _ = io.Copy(io.Discard, r.Body) // which never comes
		<-r.Context().Done()
	})
	detach := s.Attach(b)
	entered.Add(maxConnections)
	for range maxConnections {
		_, err := io.WriteString(dial(t, port), "POST / HTTP/1.0\r\nContent-Length: 1\r\n\r\n")
		must(t, err)
	}
	entered.Wait()
	if status := ask(t, dial(t, port), healthRequest); status != 0 || inside.Load() != maxConnections {
		t.Errorf("one connection too many got %d, with %d left", status, inside.Load())
	}
	if detach(); inside.Load() != 0 {
		t.Errorf("%d requests outlast their broker", inside.Load())
	}
}

func TestHealthAndReadiness(t *testing.T) {
	s, port := serve(t, Config{})
	port.Expect(t, "/healthz", http.StatusOK)
	for _, path := range []string{"/readyz", "/readyz?caught-up", "/metrics", "/"} {
		port.Expect(t, path, http.StatusServiceUnavailable)
	}

	var ready, caughtUp atomic.Bool
	second := plain(2)
	second.Ready, second.CaughtUp = ready.Load, caughtUp.Load
	s.Attach(second)
	detach := s.Attach(plain(1))
	port.Expect(t, "/readyz", http.StatusServiceUnavailable)
	ready.Store(true)
	port.Expect(t, "/readyz", http.StatusOK)
	port.Expect(t, "/readyz?caught-up", http.StatusServiceUnavailable)
	port.Expect(t, "/readyz?caughtup", http.StatusBadRequest)
	caughtUp.Store(true)
	port.Expect(t, "/readyz?caught-up", http.StatusOK)
	if a := port.Do(t, "POST", "/readyz", nil); a.Status != http.StatusMethodNotAllowed {
		t.Errorf("POST: %+v", a)
	}

	before := port.Get(t, "/").Body
	detach()
	if after := port.Get(t, "/").Body; before != "1" || after != "2" {
		t.Errorf("the console was that of broker %s, and then of %s", before, after)
	}
}

func TestScrapesAreLimited(t *testing.T) {
	s, port := serve(t, Config{})
	entered, release := make(chan struct{}, maxScrapes+1), make(chan struct{})
	b := plain(1)
	b.Metrics = prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		entered <- struct{}{}
		<-release
		return nil, nil
	})
	s.Attach(b)
	var scrapes sync.WaitGroup
	for range maxScrapes {
		scrapes.Go(func() { port.Expect(t, "/metrics", http.StatusOK) })
		<-entered
	}
	port.Expect(t, "/metrics", http.StatusServiceUnavailable)
	close(release)
	scrapes.Wait()
	port.Expect(t, "/metrics", http.StatusOK)
}

func TestMutualTLSExemptsOnlyTheHealthChecks(t *testing.T) {
	set := certstest.New(t)
	identity, err := certs.Open(certs.Config{Cert: set.BrokerCert, Key: set.BrokerKey, CA: set.CA, Mutual: true}, nil, false, nil)
	must(t, err)
	s, port := serve(t, Config{TLS: identity.HTTPConfig()})
	s.Attach(plain(1))
	port.Expect(t, "/healthz", http.StatusBadRequest) // without TLS

	port.TLS = set.Trust(t)
	port.Expect(t, "/healthz", http.StatusOK)
	port.Expect(t, "/readyz", http.StatusOK)
	port.Expect(t, "/metrics", http.StatusForbidden)
	port.Expect(t, "/", http.StatusForbidden)

	present := func(from certstest.Set) {
		from.User(t, "alice")
		pair, err := tls.LoadX509KeyPair(filepath.Join(from.Dir, "user-alice.crt"), filepath.Join(from.Dir, "user-alice.key"))
		must(t, err)
		port.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	present(set)
	for _, path := range everyPath {
		port.Expect(t, path, http.StatusOK)
	}
	present(certstest.New(t))
	conn, err := tls.Dial("tcp", port.Addr, port.TLS)
	must(t, err)
	defer conn.Close()
	if _, err := conn.Read(make([]byte, 1)); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("another authority's certificate: %v", err)
	}
}
