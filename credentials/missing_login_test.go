package credentials_test

import (
	"strings"
	"testing"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// A request can race with kgo's closing of the connection before it, in about one try in fifty.
func TestAMissingLoginIsNamedEveryTime(t *testing.T) {
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 2, AdminPassword: brokertest.Password})
	if err := cluster.StopNode(2); err != nil {
		t.Fatal(err)
	}
	for i := range 200 {
		_, err := client.Connect(t.Context(), client.Config{Brokers: cluster.Addrs()[:1+i%2], Credentials: new(credentials.Credentials)})
		if err == nil || !strings.Contains(err.Error(), "set no user and password") {
			t.Fatalf("try %d gave %v", i, err)
		}
	}
}
