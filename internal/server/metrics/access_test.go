package metrics_test

import (
	"crypto/tls"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/certstest"
	"github.com/raftwood/raftwood/test/rig/webtest"
)

var mayDescribe = brokertest.Allow(access.Cluster, access.ClusterName, access.Describe)

func TestMetricsNeedAUserWhoMayDescribeTheCluster(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, AdminPassword: brokertest.Password, HTTP: "127.0.0.1:0"})
	brokertest.AddUser(t, cluster.Addrs(), "watcher", mayDescribe)
	brokertest.AddUser(t, cluster.Addrs(), "reader", brokertest.Allow(access.Topic, access.Any, access.Read))
	as := func(user, password string) webtest.Port {
		return webtest.Port{Addr: cluster.HTTPAddr(), User: user, Password: password}
	}

	nobody := as("", "")
	for _, path := range []string{"/healthz", "/readyz"} {
		if a := nobody.Expect(t, path, http.StatusOK); a.Body != "ok\n" {
			t.Errorf("%s reveals %q", path, a.Body)
		}
	}
	asked := nobody.Expect(t, "/metrics", http.StatusUnauthorized)
	if !strings.HasPrefix(asked.Header.Get("WWW-Authenticate"), "Basic ") {
		t.Errorf("no password is asked for: %v", asked.Header)
	}
	for _, wrong := range []webtest.Port{as("watcher", "wrong password"), as("stranger", brokertest.Password)} {
		if a := wrong.Expect(t, "/metrics", http.StatusUnauthorized); a.Body != asked.Body {
			t.Errorf("%s is told %q", wrong.User, a.Body)
		}
	}
	if a := as("reader", brokertest.Password).Expect(t, "/metrics", http.StatusForbidden); strings.Contains(a.Body, "raftwood_") {
		t.Errorf("the refusal shows metrics: %s", a.Body)
	}
	as(access.Admin, brokertest.Password).Expect(t, "/metrics", http.StatusOK)

	reader := kadm.NewClient(brokertest.Client(t, cluster.Addrs(), brokertest.As("reader")))
	if _, err := reader.CreateTopic(t.Context(), 1, 1, nil, "denied"); err == nil {
		t.Fatal("a reader created a topic")
	}
	expect(t, as("watcher", brokertest.Password).Scrape(t), 1, "request_errors_total", "api=CreateTopics", "error="+kerr.TopicAuthorizationFailed.Message)
}

func TestACertificateNamesTheUserOfAScrape(t *testing.T) {
	t.Parallel()
	set := certstest.New(t)
	cluster := brokertest.StartWith(t, broker.ClusterConfig{
		Size: 1, HTTP: "127.0.0.1:0", TLS: broker.TLS{Cert: set.BrokerCert, Key: set.BrokerKey, CA: set.CA, Mutual: true},
	})
	holder := func(user string) *tls.Config {
		c, err := credentials.Load(set.User(t, user))
		must(t, err)
		return c.TLS
	}
	with := func(cfg *tls.Config) webtest.Port { return webtest.Port{Addr: cluster.HTTPAddr(), TLS: cfg} }

	watcher := with(holder("watcher"))
	watcher.Expect(t, "/metrics", http.StatusForbidden)
	brokertest.Grant(t, brokertest.Client(t, cluster.Addrs(), kgo.DialTLSConfig(holder(access.Admin))), "watcher", mayDescribe)
	expect(t, watcher.Scrape(t), 1, "ready")

	ofBroker, err := tls.LoadX509KeyPair(set.BrokerCert, set.BrokerKey)
	must(t, err)
	other := with(set.Trust(t))
	other.Expect(t, "/readyz", http.StatusOK)
	other.Expect(t, "/metrics", http.StatusForbidden)
	other.TLS.Certificates = []tls.Certificate{ofBroker}
	other.Expect(t, "/metrics", http.StatusUnauthorized)
}

func TestProfilesNeedAUserWhoMayAlterTheCluster(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, AdminPassword: brokertest.Password, HTTP: "127.0.0.1:0"})
	brokertest.AddUser(t, cluster.Addrs(), "watcher", mayDescribe)
	brokertest.AddUser(t, cluster.Addrs(), "operator", brokertest.Allow(access.Cluster, access.ClusterName, access.Alter))
	as := func(user string) webtest.Port {
		return webtest.Port{Addr: cluster.HTTPAddr(), User: user, Password: brokertest.Password}
	}
	const gzipped = "\x1f\x8b"
	for path, begins := range map[string]string{
		"heap": gzipped, "allocs": gzipped, "goroutine?debug=2": "goroutine ", "profile?seconds=1": gzipped, "trace": "go 1.",
	} {
		path = "/debug/pprof/" + path
		webtest.Port{Addr: cluster.HTTPAddr()}.Expect(t, path, http.StatusUnauthorized)
		as("watcher").Expect(t, path, http.StatusForbidden)
		if a := as("operator").Expect(t, path, http.StatusOK); !strings.HasPrefix(a.Body, begins) {
			t.Errorf("%s begins with %.20q", path, a.Body)
		}
	}
	for _, query := range []string{"profile?seconds=46", "trace?seconds=0", "profile?seconds=1m", "heap?seconds=5", "goroutine?debug=x"} {
		as(access.Admin).Expect(t, "/debug/pprof/"+query, http.StatusBadRequest)
	}
	as(access.Admin).Expect(t, "/debug/pprof/cmdline", http.StatusNotFound)
}
