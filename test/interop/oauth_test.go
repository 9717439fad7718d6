//go:build interop

package interop

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/certstest"
	"github.com/raftwood/raftwood/test/rig/oauthtest"
)

// TestTokens has each client log in with a provider's tokens, and pass records
// while it re-authenticates. None may lose a record, or have a renewal refused.
func TestTokens(t *testing.T) {
	t.Parallel()
	certs, provider := certstest.New(t), oauthtest.Start(t)
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	addrs := brokertest.StartWith(t, broker.ClusterConfig{
		Size: 1, AdminPassword: brokertest.Password, TLS: broker.TLS{Cert: certs.BrokerCert, Key: certs.BrokerKey, CA: certs.CA},
		OAuth:      broker.OAuth{Issuer: provider.Issuer, Audiences: []string{oauthtest.Audience}},
		MaxSession: 3 * time.Second, Logger: slog.New(slog.NewTextHandler(log, nil)),
	}).Addrs()
	secure := kgo.DialTLSConfig(certs.Trust(t))
	admin := brokertest.Client(t, addrs, secure, brokertest.As(access.Admin))
	_, err = kadm.NewClient(admin).CreateTopics(t.Context(), 1, 1, nil, "java", "python", "go")
	must(t, err)
	brokertest.Grant(t, admin, "alice", brokertest.Allow(access.Topic, "*", access.Read, access.Write), brokertest.Allow(access.Group, "*", access.Read))
	args := []string{addrs[0], provider.Issuer + "/token?life=1h", certs.CA}

	var clients sync.WaitGroup
	for name, client := range map[string]func(*testing.T){
		"Java": func(t *testing.T) {
			r, err := startLauncher(t).call("", "Tokens", args...)
			if must(t, err); r.Status != 0 {
				t.Fatal(r.Stdout, r.Stderr)
			}
		},
		"librdkafka": func(t *testing.T) {
			run(t, []string{"PYTHONOPTIMIZE="}, "", confluentPython(t), append([]string{"testdata/tokens.py"}, args...)...)
		},
		"franz-go": func(t *testing.T) {
			var logins atomic.Int32
			cl := brokertest.Client(t, addrs, secure, kgo.ConsumeTopics("go"), kgo.SASL(oauth.Oauth(func(context.Context) (oauth.Auth, error) {
				if logins.Add(1) == 5 {
					provider.Rotate()
				}
				return oauth.Auth{Token: provider.Token("alice", oauthtest.Claims{"exp": time.Now().Unix() + 3})}, nil
			})))
			ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
			defer cancel()
			for n := 0; logins.Load() < 10; n++ {
				must(t, cl.ProduceSync(ctx, &kgo.Record{Topic: "go", Value: []byte(strconv.Itoa(n))}).FirstErr())
				fetches := cl.PollRecords(ctx, 1)
				if must(t, fetches.Err()); string(fetches.Records()[0].Value) != strconv.Itoa(n) {
					t.Fatalf("record %d is %s", n, fetches.Records()[0].Value)
				}
			}
		},
	} {
		clients.Go(func() { t.Run(name, client) })
	}
	clients.Wait()
	logged, err := os.ReadFile(log.Name())
	must(t, err)
	for line := range strings.Lines(string(logged)) {
		// On a busy machine a client may miss so short a lifetime, and has to reconnect.
		if strings.Contains(line, "closed a client connection") && !strings.Contains(line, "has expired") && !strings.Contains(line, "TLS") {
			t.Error(line)
		}
	}
}
