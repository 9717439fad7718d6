package credentials_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/oauthtest"
)

func TestTheSDKWithATokenFile(t *testing.T) {
	dir, provider := t.TempDir(), oauthtest.Start(t)
	log, err := os.Create(filepath.Join(dir, "log"))
	must(t, err)
	defer log.Close()
	provider.Down.Store(true) // which stops neither the start nor other logins
	addrs := brokertest.StartWith(t, broker.ClusterConfig{
		Size: 1, AdminPassword: brokertest.Password, OAuth: broker.OAuth{Issuer: provider.Issuer, Audiences: []string{oauthtest.Audience}},
		Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}).Addrs()
	brokertest.Grant(t, brokertest.Client(t, addrs, brokertest.As(access.Admin)), "alice", brokertest.Allow(access.Topic, "hers", access.Create, access.Write))
	provider.Down.Store(false)

	write := func(name, content string) { must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600)) }
	write("conf", "token-file = token\n")
	write("token", "")
	c, err := credentials.Load(filepath.Join(dir, "conf"))
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for want, token := range map[string]string{
		"must hold one token": "\n",
		"expired at":          provider.Token("alice", oauthtest.Claims{"exp": 1}),
		"built-in user":       provider.Token(access.Admin, nil),
		"must have 1 to":      strings.Repeat("x", 40<<10),
	} {
		write("token", token)
		if _, err := producer.New(ctx, producer.Config{Brokers: addrs, Credentials: c}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	provider.Rotate()
	write("token", provider.Token("alice", oauthtest.Claims{"groups": strings.Repeat("g", 16<<10)})+"\r\n")
	p, err := producer.New(ctx, producer.Config{Brokers: addrs, Credentials: c})
	must(t, err)
	defer p.Close()
	_, err = p.Send(ctx, producer.Message{Topic: "hers"})
	must(t, err)
	if _, err = p.Send(ctx, producer.Message{Topic: "his"}); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("a topic without an ACL: %v", err)
	}

	logged, err := os.ReadFile(log.Name())
	must(t, err)
	if text := string(logged); strings.Count(text, "refused a token") < 2 || strings.Contains(text, "eyJ") {
		t.Errorf("the log must have the refusals, and no token:\n%s", text)
	}
}

func TestATokenIsNotSentOverAnOpenNetwork(t *testing.T) {
	mechanism, err := client.Mechanism(&credentials.Credentials{Token: func(context.Context) (string, error) { return "secret", nil }})
	must(t, err)
	if _, message, err := mechanism.Authenticate(t.Context(), "broker.test:9092"); message != nil || !client.LockedOut(err) {
		t.Errorf("got %q and %v", message, err)
	}
}
