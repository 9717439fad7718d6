package httpapi_test

import (
	"crypto/tls"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/quota"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/certstest"
	"github.com/raftwood/raftwood/test/rig/oauthtest"
)

func onTopic(ops ...access.Operation) []access.ACL {
	return brokertest.Allow(access.Topic, "t", ops...)
}

func TestEveryRouteNeedsALoginAndItsRight(t *testing.T) {
	s := startSite(t, broker.ClusterConfig{AdminPassword: brokertest.Password})
	s.createTopic("t", 1)
	brokertest.AddUser(t, s.addrs, "nobody")
	brokertest.AddUser(t, s.addrs, "writer", onTopic(access.Write))
	for _, user := range []string{"worker", "colleague"} {
		brokertest.AddUser(t, s.addrs, user, onTopic(access.Read), brokertest.Allow(access.Topic, "q.dead", access.Write, access.Create),
			brokertest.Allow(access.Group, "q", access.Read, access.DescribeConfigs, access.AlterConfigs))
	}
	stranger := visit(t, s.addr)
	for _, route := range []string{
		"POST topics/t", "POST topics/t/records", "GET topics/t/records", "GET topics/t/follow", "POST topics/t/tickets",
		"POST queues/q/take?topic=t", "POST queues/q/ack", "POST queues/q/release", "POST queues/q/reject", "POST queues/q/renew",
	} {
		if a := stranger.want(route, "", 401); a.header.Get("WWW-Authenticate") == "" {
			t.Errorf("%s gives no challenge", route)
		}
		s.as("nobody").want(route, "", 403, "has no")
	}
	s.as("writer").want("GET topics/t/records", "", 403)
	s.as("writer", "wrong").want("POST topics/t", "v", 401) // on a connection that has proved the right one
	s.as("worker").want("POST topics/t", "v", 403)
	s.as("writer").want("POST topics/other", "v", 403)

	t.Log("a key and a receipt are their user's own")
	for range 2 {
		s.as("writer").with("Idempotency-Key", "k").want("POST topics/t", "v", 200, `"offset":0`)
		s.with("Idempotency-Key", "k").want("POST topics/t", "v", 200, `"offset":1`)
	}
	receipt := s.as("worker").takeOne("v", 1)
	s.as("colleague").want("POST queues/q/ack?receipt="+receipt, "", 409)
	s.as("worker").want("POST queues/q/ack?receipt="+receipt, "", 200)

	t.Log("an ACL that names a host is judged by the caller's address")
	here, elsewhere := onTopic(access.Read, access.Write), onTopic(access.Read, access.Write)
	for i := range here {
		here[i].Host, elsewhere[i].Host = "127.0.0.1", "192.0.2.1"
	}
	brokertest.AddUser(t, s.addrs, "here", here)
	brokertest.AddUser(t, s.addrs, "elsewhere", elsewhere)
	s.as("here").want("POST topics/t", "v", 200)
	s.as("elsewhere").want("GET topics/t/records", "", 403)
}

func TestAStreamEndsWithItsRights(t *testing.T) {
	provider := oauthtest.Start(t)
	s := startSite(t, broker.ClusterConfig{AdminPassword: brokertest.Password, OAuth: broker.OAuth{Issuer: provider.Issuer, Audiences: []string{oauthtest.Audience}}})
	s.createTopic("t", 1)
	for _, user := range []string{"revoked", "changed", "bearer"} {
		brokertest.AddUser(t, s.addrs, user, onTopic(access.Read))
	}
	bearer := func(claims oauthtest.Claims) visitor {
		return s.with("Authorization", "bearer "+provider.Token("bearer", claims))
	}
	revoked := s.as("revoked").events("t", "") // whose login the shared read borrows
	changed, stays := s.as("changed").socket("t", ""), bearer(nil).events("t", "")
	brief := bearer(oauthtest.Claims{"exp": time.Now().Add(2 * time.Second).Unix()}).socket("t", "bind=none")
	s.want("POST topics/t", "before", 200)
	for _, f := range []*follower{revoked, changed, stays} {
		f.collect(1)
	}

	_, err := s.admin.DeleteACLs(t.Context(), kadm.NewACLs().Topics("t").ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:revoked").AllowHosts().Operations())
	check(t, err)
	brokertest.SetPassword(t, s.client, "changed", "another password")
	s.want("POST topics/t", "after", 200)
	revoked.end("forbidden")
	changed.end("unauthenticated")
	equal(t, "for the follower that is left", valuesOf(stays.collect(1)), []string{"after"})
	brief.end("unauthenticated")

	s.as("changed").want("GET topics/t/records", "", 401)
	s.as("changed", "another password").want("GET topics/t/records", "", 200, "after")
	bearer(nil).want("GET topics/t/records", "", 200, "after")
	bearer(oauthtest.Claims{"exp": 1}).want("GET topics/t/records", "", 401, "expired")
}

func TestUnderMutualTLSACertificateIsNeededAndIsNoLogin(t *testing.T) {
	t.Parallel()
	files := certstest.New(t)
	cluster := brokertest.StartWith(t, broker.ClusterConfig{
		Size: 1, HTTP: "127.0.0.1:0", AdminPassword: brokertest.Password,
		TLS: broker.TLS{Cert: files.BrokerCert, Key: files.BrokerKey, CA: files.CA, Mutual: true},
	})
	showing := func(secure *tls.Config) visitor {
		v := visit(t, cluster.HTTPAddr())
		v.scheme, v.http.Transport.(*http.Transport).TLSClientConfig = "https", secure
		return v
	}
	showing(files.Trust(t)).as(access.Admin).want("POST topics/t", "v", 403, "certificate")
	certified, err := credentials.Load(files.User(t, access.Admin))
	check(t, err)
	v := showing(certified.TLS)
	v.want("POST topics/t", "v", 401)
	v.as(access.Admin).want("POST topics/t", "v", 200)
	for _, follow := range transports {
		follow(v.as(access.Admin), "t", "from=start").collect(1)
	}
}

func TestATicketFollowsOneTopicOnAnyBroker(t *testing.T) {
	f := startFarm(t, 2, node.Config{AdminPassword: brokertest.Password})
	admin := f.members[0].as(access.Admin)
	admin.want("POST topics/t", "v", 200)
	ticket := ask[struct{ Ticket string }](admin, "POST topics/t/tickets", "").Ticket
	browser := f.members[1].visitor
	for _, follow := range transports {
		follow(browser, "t", "from=start&ticket="+ticket).collect(1)
	}
	browser.want("GET topics/other/follow?ticket="+ticket, "", 401, "not for this topic")
	browser.want("GET topics/t/follow?ticket="+ticket+"x", "", 401)
	browser.want("POST topics/t?ticket="+ticket, "v", 400)
	browser.want("POST topics/t/tickets?ticket="+ticket, "", 400)
}

func TestQuotasHoldWhicheverBrokerLeads(t *testing.T) {
	t.Parallel()
	for name, fromLeader := range map[string]int32{"through the leader": 0, "through another broker": 1} {
		t.Run(name, func(t *testing.T) {
			f := startFarm(t, 2, node.Config{})
			brokertest.CreateTopic(t, f.addrs(), "t", 1, nil)
			large := strings.Repeat("v", 200_000)
			f.members[0].want("POST topics/t", large, 200)
			cl := brokertest.Client(t, f.addrs())
			topics, err := kadm.NewClient(cl).ListTopics(t.Context(), "t")
			check(t, err)
			at := topics["t"].Partitions[0].Leader ^ fromLeader
			rates := map[quota.Kind]float64{quota.Produce: 1000, quota.Fetch: 1000}
			_, err = quota.AlterRequest(quota.Entity{ClientID: "raftwood-http"}, rates).RequestWith(t.Context(), cl)
			check(t, err)
			for _, a := range []answer{
				f.members[at].await("POST topics/t", large, 429, "producer_byte_rate is 1000"),
				f.members[at].await("GET topics/t/records?limit=1", "", 429, "consumer_byte_rate is 1000"),
			} {
				if seconds, _ := strconv.Atoi(a.header.Get("Retry-After")); seconds < 150 || seconds > 210 {
					t.Errorf("200 kB at 1 kB a second are owed for %d s", seconds)
				}
			}
			f.members[at^1].want("GET topics/t/records", "", 429, "consumer_byte_rate is 1000")
		})
	}
}

func TestFollowersWithSmallQuotasHoldUpNobody(t *testing.T) {
	s := startSite(t, broker.ClusterConfig{AdminPassword: brokertest.Password})
	s.createTopic("t", 1)
	for user, rate := range map[string]float64{"small": 100, "medium": 1000, "large": 1e9} {
		brokertest.AddUser(t, s.addrs, user, onTopic(access.Read))
		_, err := quota.AlterRequest(quota.Entity{User: user}, map[quota.Kind]float64{quota.Fetch: rate}).RequestWith(t.Context(), s.client)
		check(t, err)
	}
	// These two are sent nothing, but the read would put either in debt for minutes.
	s.as("small").socket("t", "bind=none")
	s.as("medium").socket("t", "bind=none")
	large := s.as("large").socket("t", "")
	for range 3 {
		s.want("POST topics/t", strings.Repeat("v", 200_000), 200)
		large.collect(1)
	}
}

func TestOtherSitesAreRefusedUnlessListed(t *testing.T) {
	const shop = "https://shop.example"
	s := startSite(t, broker.ClusterConfig{HTTPOrigins: []string{" HTTPS://Shop.example:443/"}})
	s.createTopic("t", 1)
	for _, foreign := range []visitor{
		s.with("Origin", "https://other.example"), s.with("Origin", "null"), s.with("Origin", "http://shop.example"),
		s.with("Sec-Fetch-Site", "cross-site").with("Sec-Fetch-Dest", "image"),
	} {
		for _, route := range []string{"POST topics/t", "OPTIONS topics/t", "GET topics/t/records", "POST queues/q/take?topic=t"} {
			equal(t, "the allowed origin", foreign.want(route, "v", 403, "--http-origins").header.Get("Access-Control-Allow-Origin"), "")
		}
		foreign.with("Connection", "Upgrade").with("Upgrade", "websocket").want("GET topics/t/follow", "", 403)
	}
	s.with("Host", "rebound.example").with("Origin", "http://rebound.example").want("POST topics/t", "v", 421, "--http-names")
	equal(t, "records", s.readAll("t", ""), nil)

	listed := s.with("Origin", shop).with("Sec-Fetch-Site", "cross-site")
	for route, status := range map[string]int{"OPTIONS topics/t": 204, "POST topics/t": 200, "GET topics/t/records?from=x": 400} {
		equal(t, "the allowed origin", listed.want(route, "v", status).header.Get("Access-Control-Allow-Origin"), shop)
	}
	listed.socket("t", "from=start").collect(1)
	s.with("Origin", "http://"+s.addr).socket("t", "from=start").collect(1)
	listed.want("POST ../api/topics", "{}", 403)
}
