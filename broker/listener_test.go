package broker_test

import (
	"crypto/tls"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/certstest"
	"github.com/raftwood/raftwood/test/rig/oauthtest"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func TestEachListenerHasItsOwnTLSAndLogins(t *testing.T) {
	const free = "127.0.0.1:0"
	ctx, own, public, provider := testContext(t), certstest.New(t), certstest.New(t), oauthtest.Start(t)
	n, err := broker.Start(ctx, broker.Config{
		Dir: t.TempDir(), AdminPassword: brokertest.Password, TLS: broker.TLS{Cert: own.BrokerCert, Key: own.BrokerKey, CA: own.CA},
		OAuth: broker.OAuth{Issuer: provider.Issuer, Audiences: []string{oauthtest.Audience}},
		Listeners: []broker.Listener{
			{Name: "same", Listen: free},
			{Name: "plain", Listen: free, TLS: "off"},
			{Name: "open", Listen: free, TLS: "off", Logins: []string{"anonymous"}},
			{Name: "sso", Listen: free, Cert: public.BrokerCert, Key: public.BrokerKey, Logins: []string{"oauthbearer"}},
			{Name: "mutual", Listen: free, TLS: "mutual"},
		},
	})
	must(t, err)
	defer n.Close()
	holder, err := credentials.Load(own.User(t, access.Admin))
	must(t, err)
	dial := func(listener string, trust certstest.Set, certified bool) *wiretest.Conn {
		cfg := trust.Trust(t)
		if certified {
			cfg.GetClientCertificate = holder.TLS.GetClientCertificate
		}
		socket, err := tls.Dial("tcp", n.ListenerAddr(listener), cfg)
		must(t, err)
		return wiretest.Over(t, socket)
	}
	metadata := new(kmsg.MetadataRequest)
	password := scram.Auth{User: access.Admin, Pass: brokertest.Password}.AsSha512Mechanism()

	must(t, dial("same", own, false).Login(password))
	must(t, wiretest.Dial(t, n.ListenerAddr("plain")).Login(password))
	must(t, dial("sso", public, false).Login(oauth.Auth{Token: provider.Token("alice", nil)}.AsMechanism()))
	wiretest.Ask[*kmsg.MetadataResponse](dial("mutual", own, true), metadata)
	for _, c := range []*wiretest.Conn{dial("sso", public, false), wiretest.Dial(t, n.ListenerAddr("open"))} {
		if err := c.Login(password); !errors.Is(err, kerr.UnsupportedSaslMechanism) {
			t.Errorf("a password where none is taken: %v", err)
		}
	}
	for _, stranger := range []*wiretest.Conn{dial("same", own, false), wiretest.Dial(t, n.ListenerAddr("plain")), dial("sso", public, true)} {
		stranger.Send(metadata)
		stranger.AwaitClose()
	}
	if brokertest.Client(t, []string{n.ListenerAddr("mutual")}, kgo.DialTLSConfig(own.Trust(t)), kgo.SASL(password)).Ping(ctx) == nil {
		t.Error("the mutual listener took a client without a certificate")
	}

	admin := brokertest.Client(t, []string{n.ListenerAddr("plain")}, brokertest.As(access.Admin))
	brokertest.Grant(t, admin, access.Anonymous, brokertest.Allow(access.Topic, "logs", access.Create, access.Write))
	anonymous := brokertest.Client(t, []string{n.ListenerAddr("open")}, kgo.AllowAutoTopicCreation())
	must(t, anonymous.ProduceSync(ctx, &kgo.Record{Topic: "logs"}).FirstErr())
	if err := anonymous.ProduceSync(ctx, &kgo.Record{Topic: "ledger"}).FirstErr(); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("an anonymous write without an ACL: %v", err)
	}
	// While authentication is off anyone may do this.
	if resp, err := (&kmsg.DeleteACLsRequest{Filters: make([]kmsg.DeleteACLsRequestFilter, 1)}).RequestWith(ctx, anonymous); err != nil || resp.Results[0].ErrorCode != kerr.ClusterAuthorizationFailed.Code {
		t.Errorf("an anonymous removal of ACLs: %v, %v", resp, err)
	}
}
