package rules_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/webtest"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func deny(kind access.Kind, name string, op access.Operation) []access.ACL {
	acls := allow(kind, name, op)
	acls[0].Deny = true
	return acls
}

// visitOpen starts a broker without authentication. The site's admin has not logged in.
func visitOpen(t *testing.T, cfg broker.ClusterConfig) (*site, *broker.Cluster) {
	cfg.Size = 1
	cluster := brokertest.StartWith(t, cfg)
	addr := cluster.Addrs()[0]
	return &site{T: t, addr: addr, admin: wiretest.Dial(t, addr), cl: brokertest.Client(t, cluster.Addrs())}, cluster
}

func TestWithoutAuthenticationADenialBindsEachAPIOrIsRefused(t *testing.T) {
	t.Parallel()
	s, running := visitOpen(t, broker.ClusterConfig{HTTP: "127.0.0.1:0"})
	n, apis := namesLike("open"), s.advertised()
	n.topicID = s.topic(n.topic)
	commit := n.request(kmsg.OffsetCommit, 8).(*kmsg.OffsetCommitRequest)
	commit.MemberID = ""
	s.retryUntilOK(s.admin, commit)
	resource := map[access.Kind]string{access.Topic: n.topic, access.TransactionalID: n.transaction, access.Cluster: access.ClusterName}
	for i, p := range probes {
		user := []string{access.Any, access.Anonymous}[i%2]
		resource[access.Group] = p.groups(n)
		for _, right := range p.needs {
			if right == cluster(access.Alter) || right == cluster(access.IdempotentWrite) {
				continue
			}
			s.grant(user, deny(right.kind, resource[right.kind], right.op))
			if got := errorsIn(ask(s.admin, p.request(n, apis[p.key].MaxVersion))); !slices.Contains(got, denials[right.kind]) {
				t.Errorf("with %v on the %v denied to %s, %s gives %v", right.op, right.kind, user, p.key.Name(), got)
			}
			s.revoke(user, "")
		}
	}
	metrics := webtest.Port{Addr: running.HTTPAddr()}
	metrics.Expect(t, "/metrics", http.StatusOK)
	s.grant(access.Any, deny(access.Cluster, access.ClusterName, access.Describe))
	metrics.Expect(t, "/metrics", http.StatusForbidden)
	s.must(s.cl.ProduceSync(t.Context(), &kgo.Record{Topic: n.topic}).FirstErr())

	for _, acl := range []access.ACL{
		{Kind: access.Topic, Name: n.topic, User: "alice", Operation: write},
		{Kind: access.Cluster, Name: access.ClusterName, User: access.Any, Operation: access.Alter},
		{Kind: access.Cluster, Name: access.ClusterName, User: access.Anonymous, Operation: access.All},
	} {
		acl.Host, acl.Deny = access.Any, true
		s.expect(s.admin, &kmsg.CreateACLsRequest{Version: 3, Creations: []kmsg.CreateACLsRequestCreation{acl.Creation()}}, kerr.InvalidRequest)
	}
}

func TestTurningAuthenticationOffAndOnLocksNobodyOut(t *testing.T) {
	t.Parallel()
	cfg := broker.ClusterConfig{Size: 1, Dir: t.TempDir(), AdminPassword: brokertest.Password}
	locked := brokertest.StartWith(t, cfg)
	s := visit(t, locked.Addrs()[0])
	s.grant(access.Any, deny(access.Cluster, access.ClusterName, access.All), deny(access.Topic, "ledger", access.Delete))
	s.must(locked.Close())

	s, open := visitOpen(t, broker.ClusterConfig{Dir: cfg.Dir})
	s.expect(s.admin, namesLike("new").request(kmsg.CreateTopics, 7), kerr.ClusterAuthorizationFailed)
	s.revoke(access.Any, access.ClusterName)
	n := s.newQueue("jobs")
	s.configure(s.admin, "jobs", queuemsg.DeadLetters, "jobs.dead", nil)
	s.must(open.Close())

	// Nobody answers for that setting, so a queue is not halted for want of their rights.
	s = visit(t, brokertest.StartWith(t, cfg).Addrs()[0])
	worker := &session{site: s, names: n, conn: s.admin}
	worker.take()
	worker.reject(nil)
	s.awaitLetter("jobs.dead")
}

func TestAClientCannotClaimAnotherAddress(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	s.topic("far")
	far := allow(access.Topic, "far", write)
	far[0].Host = "192.0.2.1"
	s.user("traveller", far)
	req := names{topic: "far"}.request(kmsg.ListOffsets, 7)
	for id, answered := range map[string]bool{"raftwood-console": true, "raftwood-for=192.0.2.1,00;raftwood-console": false} {
		resp, err := s.client("traveller", kgo.ClientID(id), kgo.RequestRetries(0)).SeedBrokers()[0].Request(t.Context(), req)
		if (err == nil) != answered || answered && !slices.Contains(errorsIn(resp), kerr.TopicAuthorizationFailed) {
			t.Errorf("as %s: got %+v, %v", id, resp, err)
		}
	}
}
