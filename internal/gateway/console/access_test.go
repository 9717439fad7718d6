package console_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/certstest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func testGuards(t *testing.T, s site, v visitor) {
	planted := fields{"name": "planted", "partitions": 1}
	for name, c := range map[string]struct {
		edit   func(*http.Request)
		status int
	}{
		"another site":   {func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "cross-site") }, 403},
		"another port":   {func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "same-site") }, 403},
		"another origin": {func(r *http.Request) { r.Header.Set("Origin", "https://example.test") }, 403},
		"a foreign Host": {func(r *http.Request) { r.Host = "example.test" }, 421},
		"a form's body":  {func(r *http.Request) { r.Header.Set("Content-Type", "text/plain") }, 415},
	} {
		if resp, answer := v.call(t, "topics", planted, c.edit); resp.StatusCode != c.status {
			t.Errorf("%s: got %d %s, want %d", name, resp.StatusCode, answer, c.status)
		}
	}
	v.want(t, "topic?name=planted", nil, 404)
	for _, route := range []string{"send", "cancel", "logout", "login"} {
		v.want(t, route, nil, http.StatusMethodNotAllowed)
	}

	for path, kind := range map[string]string{"/": "text/html", "/assets/main.js": "text/javascript", "/assets/theme.css": "text/css"} {
		resp, err := visit(t, s.url).http.Get(s.url + path)
		check(t, err)
		check(t, resp.Body.Close())
		policy := resp.Header.Get("Content-Security-Policy")
		if resp.StatusCode != 200 || !strings.HasPrefix(resp.Header.Get("Content-Type"), kind) || !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s: got %d with %v", path, resp.StatusCode, resp.Header)
		}
	}
}

func testRights(t *testing.T, s site, admin visitor) {
	s.createTopic(t, "secret", 1)
	s.createTopic(t, "secret-empty", 1)
	s.produce(t, "secret", kgo.StringRecord("x"))
	s.commit(t, "secret-readers", "secret", 0)
	admin.want(t, "send", fields{"topic": "secret", "delay": "1d"}, 200)
	brokertest.AddUser(t, s.Addrs(), "nobody")
	brokertest.AddUser(t, s.Addrs(), "viewer", brokertest.Allow(access.Topic, "secret*", access.Describe), brokertest.Allow(access.Cluster, access.ClusterName, access.Describe))
	brokertest.AddUser(t, s.Addrs(), "reader", brokertest.Allow(access.Topic, "secret*", access.Read), brokertest.Allow(access.Group, "secret*", access.Describe))

	users := [...]visitor{visit(t, s.url), s.login(t, "nobody"), s.login(t, "viewer"), s.login(t, "reader")}
	for _, c := range []struct {
		route  string
		body   any
		status [len(users)]int
	}{
		{"traffic", nil, [...]int{401, 403, 200, 403}},
		{"topic?name=secret", nil, [...]int{401, 403, 200, 200}},
		{"topic?name=absent", nil, [...]int{401, 403, 403, 403}},
		{"records", fields{"topic": "secret", "from": "end"}, [...]int{401, 403, 403, 200}},
		{"records", fields{"topic": "secret-empty", "from": "end"}, [...]int{401, 403, 403, 200}},
		{"record?topic=secret&id=0:0", nil, [...]int{401, 403, 403, 200}},
		{"record?topic=__delay.secret&id=0:0", nil, [...]int{401, 403, 403, 403}}, // reading early needs Write too
		{"held?topic=secret", nil, [...]int{401, 403, 200, 200}},
		{"pending?topic=secret", nil, [...]int{401, 403, 403, 200}},
		{"group?name=secret-readers", nil, [...]int{401, 403, 403, 200}},
		{"queue?name=secret-workers", nil, [...]int{401, 403, 403, 404}},
		{"topics", fields{"name": "secret-new", "partitions": 1}, [...]int{401, 403, 403, 403}},
		{"send", fields{"topic": "secret"}, [...]int{401, 403, 403, 403}},
		{"send", fields{"topic": "secret", "delay": "1d"}, [...]int{401, 403, 403, 403}},
		{"cancel", fields{"topic": "secret", "id": "0:0"}, [...]int{401, 403, 403, 403}},
	} {
		for i, v := range users {
			if resp, answer := v.call(t, c.route, c.body); resp.StatusCode != c.status[i] {
				t.Errorf("%s with %v, as user %d: got %d %.300s, want %d", c.route, c.body, i, resp.StatusCode, answer, c.status[i])
			}
		}
	}
	for _, list := range []string{"topics", "groups", "queues", "delays"} {
		users[0].want(t, list, nil, 401)
		if got := users[1].want(t, list, nil, 200); got != "[]" {
			t.Errorf("a user with no rights sees these %s: %s", list, got)
		}
	}
	users[0].want(t, "cluster", nil, 401)
	users[1].want(t, "cluster", nil, 200, `"topics":0`)
	users[2].want(t, "groups", nil, 200, `{"name":"secret-readers","state":"Empty","members":null,"lag":null}`)
	users[3].want(t, "groups", nil, 200, `[{"name":"secret-readers","state":"Empty","members":0,"lag":1}]`)
	users[2].want(t, "queues", nil, 200, "[]")
	admin.want(t, "pending?topic=secret", nil, 200, `"pending":1`)
	admin.want(t, "topic?name=secret", nil, 200, `"end":1`)
}

func testSessions(t *testing.T, s site, _ visitor) {
	brokertest.AddUser(t, s.Addrs(), "alice")
	v := visit(t, s.url)
	v.want(t, "session", nil, 200, `{"login":true,"user":""}`)
	v.want(t, "login", fields{"user": "alice", "password": "guess"}, 401, "wrong user or password")
	v.want(t, "login", fields{"user": "", "password": ""}, 400)
	resp, _ := v.call(t, "login", fields{"user": "alice", "password": brokertest.Password})
	given := resp.Cookies()
	if len(given) != 1 || !given[0].HttpOnly || given[0].SameSite != http.SameSiteStrictMode || given[0].Secure {
		t.Fatalf("the cookies are %v", given)
	}
	v.want(t, "session", nil, 200, `"user":"alice"`)

	replay := func() int {
		resp, _ := visit(t, s.url).call(t, "topics", nil, func(r *http.Request) { r.AddCookie(given[0]) })
		return resp.StatusCode
	}
	before := replay()
	v.want(t, "logout", fields{}, 200)
	if after := replay(); before != 200 || after != 401 {
		t.Errorf("the cookie gave %d before the logout and %d after it", before, after)
	}

	v = s.login(t, "alice")
	brokertest.SetPassword(t, s.client, "alice", "another password")
	wait.For(t, "a new password to end the session", func() bool {
		resp, _ := v.call(t, "topics", nil)
		return resp.StatusCode == 401
	})
	v.want(t, "session", nil, 200, `"user":""`)
}

// The views that pass over partial failures must not pass over this one. Each
// has a session of its own, since the first refusal ends it.
func testDeletedUser(t *testing.T, s site, _ visitor) {
	brokertest.AddUser(t, s.Addrs(), "leaver", brokertest.Allow(access.Topic, "*", access.All),
		brokertest.Allow(access.Group, "*", access.All), brokertest.Allow(access.Cluster, access.ClusterName, access.All))
	views := map[string]visitor{}
	for _, route := range []string{"cluster", "traffic", "topics", "groups", "queues", "delays"} {
		views[route] = s.login(t, "leaver")
		views[route].want(t, route, nil, 200)
	}
	deleted, err := s.admin.AlterUserSCRAMs(t.Context(), []kadm.DeleteSCRAM{
		{User: "leaver", Mechanism: kadm.ScramSha256}, {User: "leaver", Mechanism: kadm.ScramSha512},
	}, nil)
	check(t, err)
	check(t, deleted.Error())
	for route, v := range views {
		wait.For(t, "the end of the session that asks for "+route, func() bool {
			resp, _ := v.call(t, route, nil)
			return resp.StatusCode == 401
		})
		v.want(t, "session", nil, 200, `"user":""`)
	}
}

func TestWithoutAuthenticationThereIsNoLogin(t *testing.T) {
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, HTTP: "127.0.0.1:0"})
	t.Setenv("RAFTWOOD_CLIENT_USER", "the-brokers-own")
	t.Setenv("RAFTWOOD_CLIENT_PASSWORD", "which would be refused")
	v := visit(t, "http://"+cluster.HTTPAddr())
	v.want(t, "session", nil, 200, `"login":false`)
	v.want(t, "login", fields{"user": "a", "password": "b"}, 404)
	v.want(t, "traffic", nil, 200)
	v.want(t, "topics", fields{"name": "open", "partitions": 1}, 200)
	v.want(t, "send", fields{"topic": "open"}, 200)
}

// The console passes mutual TLS with the broker's certificate, and must get no
// rights from that or from the browser's.
func TestUnderMutualTLS(t *testing.T) {
	t.Parallel()
	files := certstest.New(t)
	cluster := brokertest.StartWith(t, broker.ClusterConfig{
		Size: 1, HTTP: "127.0.0.1:0", AdminPassword: brokertest.Password,
		TLS: broker.TLS{Cert: files.BrokerCert, Key: files.BrokerKey, CA: files.CA, Mutual: true},
	})
	as, err := credentials.Load(files.User(t, access.Admin))
	check(t, err)
	opts, err := client.Secure(as)
	check(t, err)
	brokertest.SetPassword(t, brokertest.Client(t, cluster.Addrs(), opts...), "nobody", brokertest.Password)

	v := visit(t, "https://"+cluster.HTTPAddr())
	v.http.Transport.(*http.Transport).TLSClientConfig = as.TLS
	v.want(t, "topics", nil, 401)
	for user, status := range map[string]int{"nobody": 403, access.Admin: 200} {
		resp, answer := v.call(t, "login", fields{"user": user, "password": brokertest.Password})
		if given := resp.Cookies(); len(given) != 1 || !given[0].Secure || !strings.HasPrefix(given[0].Name, "__Host-") {
			t.Fatalf("got %s with the cookies %v", answer, given)
		}
		v.want(t, "topics", fields{"name": "sealed", "partitions": 1}, status)
	}
	v.want(t, "login", fields{"user": access.Admin, "password": brokertest.Password}, 200)
	v.want(t, "send", fields{"topic": "sealed"}, 200)
}
