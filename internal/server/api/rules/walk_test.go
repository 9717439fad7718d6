package rules_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func namesLike(word string) names {
	return names{topic: word + "-topic", group: word + "-group", transaction: word + "-txn", user: word + "-user", topicID: [16]byte{1}}
}

// populate makes one of everything, with word in each name and record.
func (s *site) populate(word string) names {
	n := namesLike(word)
	n.topicID = s.topic(n.topic)
	s.user(n.user, allow(access.Topic, n.topic, read))
	s.must(s.cl.ProduceSync(s.Context(),
		&kgo.Record{Topic: n.topic, Value: []byte(word + "-value")},
		&kgo.Record{Topic: delaymsg.Staging(n.topic), Key: []byte(word + "-key"), Headers: []kgo.RecordHeader{{Key: "x-delay", Value: []byte("9000000")}}},
	).FirstErr())

	commit := n.request(kmsg.OffsetCommit, 8).(*kmsg.OffsetCommitRequest)
	commit.MemberID, commit.Topics[0].Partitions[0].Offset, commit.Topics[0].Partitions[0].Metadata = "", 1, new(word+"-note")
	s.retryUntilOK(s.admin, commit)
	s.configure(s.admin, n.group, queuemsg.Start, "earliest", nil)
	seek := n.request(kmsg.AlterShareGroupOffsets, 0).(*kmsg.AlterShareGroupOffsetsRequest)
	seek.GroupID = n.queue()
	s.retryUntilOK(s.admin, seek)

	producer := s.client(access.Admin, kgo.TransactionalID(n.transaction))
	s.must(producer.BeginTransaction())
	s.must(producer.ProduceSync(s.Context(), &kgo.Record{Topic: n.topic, Value: []byte(word + "-uncommitted")}).FirstErr())
	return n
}

func (s *site) configure(c *wiretest.Conn, group, setting, value string, want *kerr.Error) {
	s.Helper()
	s.expect(c, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: setting, Value: &value}},
	}}}, want)
}

// advertised returns the versions of each API.
func (s *site) advertised() map[kmsg.Key]kmsg.ApiVersionsResponseApiKey {
	apis := map[kmsg.Key]kmsg.ApiVersionsResponseApiKey{}
	for _, api := range wiretest.Ask[*kmsg.ApiVersionsResponse](s.admin, new(kmsg.ApiVersionsRequest)).ApiKeys {
		apis[kmsg.Key(api.ApiKey)] = api
	}
	delete(apis, kmsg.SASLHandshake)
	delete(apis, kmsg.SASLAuthenticate)
	return apis
}

// state is all that admin can read about n.
func (s *site) state(n names) (responses []string) {
	apis := s.advertised()
	for _, p := range probes {
		name := p.key.Name()
		reads := strings.Contains(name, "Describe") || strings.HasPrefix(name, "List") ||
			slices.Contains([]kmsg.Key{kmsg.Metadata, kmsg.Fetch, kmsg.OffsetFetch, delaymsg.Key}, p.key)
		if api, served := apis[p.key]; served && reads && p.key != kmsg.DescribeLogDirs { // which changes by itself
			responses = append(responses, fmt.Sprintf("%s: %q", name, ask(s.admin, p.request(n, api.MaxVersion)).AppendTo(nil)))
		}
	}
	return responses
}

var denials = map[access.Kind]*kerr.Error{
	access.Topic: kerr.TopicAuthorizationFailed, access.Group: kerr.GroupAuthorizationFailed,
	access.Cluster: kerr.ClusterAuthorizationFailed, access.TransactionalID: kerr.TransactionalIDAuthorizationFailed,
}

func TestAUserWithNoRightsChangesAndLearnsNothing(t *testing.T) {
	t.Parallel()
	s := visit(t, brokertest.StartWith(t, broker.ClusterConfig{Size: 1, AdminPassword: brokertest.Password}).Addrs()[0])
	real, absent := s.populate("secret"), namesLike("absent")
	nobody := s.user("nobody")
	before := s.state(real)
	secrets := []string{real.topic, real.group, real.queue(), real.transaction, real.user, string(real.topicID[:]), "secret-value", base64.StdEncoding.EncodeToString([]byte("secret-key")), "secret-note", "__"}
	for _, secret := range secrets {
		if quoted := fmt.Sprintf("%q", secret); !strings.Contains(strings.Join(before, ""), quoted[1:len(quoted)-1]) && secret != string(real.topicID[:]) {
			t.Fatalf("even admin does not see %s, so its absence would prove nothing", quoted)
		}
	}

	for key, api := range s.advertised() {
		if !slices.ContainsFunc(probes, func(p probe) bool { return p.key == key }) {
			t.Errorf("API key %d (%s) has no probe", key, key.Name())
		}
		for _, p := range probes {
			for version := api.MinVersion; p.key == key && version <= api.MaxVersion; version++ {
				var want *kerr.Error
				if len(p.needs) > 0 && (key != kmsg.DescribeLogDirs || version >= 3) { // before that it can only be empty
					want = denials[p.needs[0].kind]
				}
				if key == kmsg.Produce && version < 3 { // which has no transactional id
					want = kerr.TopicAuthorizationFailed
				}
				req := p.request(real, version)
				sent, answer := req.AppendTo(nil), s.expect(nobody, req, want).AppendTo(nil)
				for _, secret := range secrets {
					named := bytes.Contains(sent, []byte(secret)) || bytes.Contains(sent, base64.StdEncoding.AppendEncode(nil, []byte(secret)))
					if bytes.Contains(answer, []byte(secret)) && !named {
						t.Errorf("%s version %d gives away %q", key.Name(), version, secret)
					}
				}
				other := ask(nobody, p.request(absent, version)).AppendTo(nil)
				if !bytes.Contains(sent, real.topicID[:]) && !bytes.Equal(answer, bytes.ReplaceAll(other, []byte("absent"), []byte("secret"))) {
					t.Errorf("%s version %d tells what exists from what does not:\n%q\n%q", key.Name(), version, answer, other)
				}
			}
		}
	}
	for i, after := range s.state(real) {
		if after != before[i] {
			t.Errorf("before the walk\n%s\nand after it\n%s", before[i], after)
		}
	}
}

func TestEachAPINeedsKafkasRightsAndNoOthers(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	n, apis := s.populate("exact"), s.advertised()
	c := s.user("exact")
	resource := map[access.Kind]string{access.Topic: n.topic, access.TransactionalID: n.transaction, access.Cluster: access.ClusterName}
	acl := func(right need) []access.ACL { return allow(right.kind, resource[right.kind], right.op) }
	for _, p := range probes {
		resource[access.Group] = p.groups(n)
		api, served := apis[p.key]
		if !served {
			continue
		}
		var exact []access.ACL
		for _, lacking := range p.needs {
			exact = append(exact, acl(lacking)...)
			// Every other right on the resource, and all of the other resources.
			acls := acl(lacking)
			if acls[0].Deny = true; lacking.op == access.IdempotentWrite || p.key == kmsg.WriteTxnMarkers { // for which another right does as well
				acls[0].Operation = access.All
			}
			for _, right := range p.needs {
				acls = append(acls, acl(need{right.kind, access.All})...)
			}
			s.grant("exact", acls)
			if got := errorsIn(ask(c, p.request(n, api.MaxVersion))); !slices.Contains(got, denials[lacking.kind]) {
				t.Errorf("without %v on the %v, %s gives %v", lacking.op, lacking.kind, p.key.Name(), got)
			}
			s.revoke("exact", "")
		}
		s.grant("exact", exact)
		for _, err := range errorsIn(ask(c, p.request(n, api.MaxVersion))) {
			if strings.Contains(err.Message, "AUTHORIZATION") {
				t.Errorf("with %v, %s gives %v", p.needs, p.key.Name(), err)
			}
		}
		s.revoke("exact", "")
	}
}

func TestNoAPIIsServedBeforeLogin(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	for key, api := range s.advertised() {
		if key != kmsg.ApiVersions {
			c := wiretest.Dial(t, shared)
			c.Send(namesLike("early").request(key, api.MaxVersion))
			c.AwaitClose()
		}
	}
}
