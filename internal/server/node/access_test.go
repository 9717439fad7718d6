package node_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/webtest"
)

func TestTheConsoleAndTheStatusFollowTheFeatureLevel(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	serve := func(level formats.Level) (addrs []string, console webtest.Port, stop func()) {
		ports, err := node.Guard{Login: true}.Bind("127.0.0.1:0", "", "")
		must(t, err)
		web, err := ports.OpenHTTP(node.HTTPConfig{Listen: "127.0.0.1:0"})
		must(t, err)
		n, err := node.Start(t.Context(), node.Config{ID: 1, Dir: dir, AdminPassword: brokertest.Password, Web: web, MaxLevel: level}, ports)
		must(t, err)
		stop = func() { must(t, errors.Join(n.Halt(), web.Close())) }
		t.Cleanup(stop)
		return []string{n.Addr()}, webtest.Port{Addr: web.Addr()}, stop
	}
	login := func(console webtest.Port, user string) webtest.Answer {
		body := fmt.Sprintf(`{"user":%q,"password":%q}`, user, brokertest.Password)
		return console.Do(t, http.MethodPost, "/api/login", strings.NewReader(body), "Content-Type", "application/json")
	}
	awaitLevel := func(addrs []string, want int32) (epoch int64) {
		cl := brokertest.Client(t, addrs, brokertest.As(access.Admin), client.OwnRequests())
		wait.For(t, fmt.Sprint("level ", want), func() bool {
			report, err := admin.Wrap(cl).Cluster(t.Context())
			return err == nil && report.Level != nil && *report.Level == want
		})
		resp, err := kmsg.NewPtrApiVersionsRequest().RequestWith(t.Context(), cl)
		must(t, err)
		return resp.FinalizedFeaturesEpoch
	}

	addrs, console, stop := serve(formats.Level1)
	before := awaitLevel(addrs, 1)
	brokertest.AddUser(t, addrs, "roamer")
	session := login(console, "roamer").Header.Get("Set-Cookie")
	console.Expect(t, "/api/topics", http.StatusOK, "Cookie", session)
	bound := brokertest.Allow(access.Topic, "t", access.Read)
	bound[0].Host = "127.0.0.1"
	brokertest.AddUser(t, addrs, "roamer", bound)
	for _, got := range []webtest.Answer{console.Get(t, "/api/topics", "Cookie", session), login(console, "roamer")} {
		if got.Status != http.StatusServiceUnavailable || !strings.Contains(got.Body, "finish upgrading") {
			t.Errorf("while a broker might judge by the console's address: got %d %s", got.Status, got.Body)
		}
	}
	if got := login(console, access.Admin); got.Status != http.StatusOK {
		t.Errorf("admin is shut out: %s", got.Body)
	}
	stop()

	addrs, console, _ = serve(formats.Level2)
	if after := awaitLevel(addrs, 2); after <= before {
		t.Errorf("the features' epoch went from %d to %d", before, after)
	}
	if got := login(console, "roamer"); got.Status != http.StatusOK {
		t.Errorf("after the upgrade: %s", got.Body)
	}
}
