package console_test

import (
	"net"
	"net/http"
	"testing"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// from returns the same browser, with its cookies, at another loopback address.
func (v visitor) from(t *testing.T, host string) visitor {
	l, err := net.Listen("tcp", host+":0")
	if err != nil {
		t.Skipf("this machine lacks the address %s: %v", host, err)
	}
	check(t, l.Close())
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(host)}}
	moved := *v.http
	moved.Transport = &http.Transport{DialContext: dialer.DialContext}
	t.Cleanup(moved.CloseIdleConnections)
	return visitor{v.url, &moved}
}

func at(host string, deny bool, acls []access.ACL) []access.ACL {
	for i := range acls {
		acls[i].Host, acls[i].Deny = host, deny
	}
	return acls
}

// wantOnEachBroker reads and writes each of three partitions, which have different leaders.
func (v visitor) wantOnEachBroker(t *testing.T, topic string, status int) {
	t.Helper()
	for p := range 3 {
		for _, route := range []string{"send", "records"} {
			body := fields{"topic": topic, "partition": p}
			if route == "records" {
				body["from"] = "start"
			}
			wait.For(t, "the ACLs to reach the partition's leader", func() bool {
				resp, _ := v.call(t, route, body)
				return resp.StatusCode == status
			})
		}
	}
}

func testAddresses(t *testing.T, s site, _ visitor) {
	s.createTopic(t, "local", 3)
	s.createTopic(t, "remote", 3)
	// Everyone may describe, so that the leaders, and not the first broker asked, must refuse.
	brokertest.AddUser(t, s.Addrs(), "roamer", brokertest.Allow(access.Topic, "*", access.Describe),
		at("127.0.0.1", false, brokertest.Allow(access.Topic, "local", access.Read, access.Write)),
		at("127.0.0.2/31", false, brokertest.Allow(access.Topic, "remote", access.Read, access.Write)),
		at("127.0.0.3", true, brokertest.Allow(access.Topic, "remote", access.Read, access.Write)),
		at("127.0.0.1", false, brokertest.Allow(access.Cluster, access.ClusterName, access.Describe)))
	home := s.login(t, "roamer")
	away, barred := home.from(t, "127.0.0.2"), home.from(t, "127.0.0.3")
	home.wantOnEachBroker(t, "local", 200)
	away.wantOnEachBroker(t, "remote", 200)
	away.wantOnEachBroker(t, "local", 403)
	barred.wantOnEachBroker(t, "remote", 403)
	home.wantOnEachBroker(t, "remote", 403)
	home.want(t, "traffic", nil, 200)
	if resp, _ := away.call(t, "traffic", nil, func(r *http.Request) { r.Header.Set("X-Forwarded-For", "127.0.0.1") }); resp.StatusCode != 403 {
		t.Errorf("from another address the charts give %d", resp.StatusCode)
	}
}

func TestADenialBindsABrowserThatNeedNotLogIn(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, HTTP: "127.0.0.1:0"})
	near := visit(t, "http://"+cluster.HTTPAddr())
	far := near.from(t, "127.0.0.2")
	far.want(t, "topics", fields{"name": "open", "partitions": 3}, 200)
	far.wantOnEachBroker(t, "open", 200)
	brokertest.Grant(t, brokertest.Client(t, cluster.Addrs()), access.Any, at("127.0.0.2", true, brokertest.Allow(access.Topic, "open", access.Read, access.Write)))
	far.wantOnEachBroker(t, "open", 403)
	near.wantOnEachBroker(t, "open", 200)
}
