package bench

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/bench/internal/kafka"
	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
)

func TestJavaClientRefusesAToken(t *testing.T) {
	t.Parallel()
	c := kafka.Cluster{
		Brokers:     []string{proctest.ReserveAddr(t)},
		Credentials: &credentials.Credentials{Token: func(context.Context) (string, error) { return "token", nil }},
	}
	_, err := c.RunJava(t.Context(), "", t.TempDir(), load.Spec{Pattern: load.Produce, Count: 1, Size: 100, Producers: 1}, load.Hooks{})
	if !strings.Contains(fmt.Sprint(err), "takes no credentials") {
		t.Errorf("got %v", err)
	}
}

// To connect again in silence would put a pause, and at acks=0 a loss, into the figures.
func TestLeanClientStopsWhenItsLoginExpires(t *testing.T) {
	t.Parallel()
	cfg := Config{
		Brokers:     brokertest.StartWith(t, broker.ClusterConfig{Size: 1, AdminPassword: brokertest.Password, MaxSession: time.Second}).Addrs(),
		Credentials: &credentials.Credentials{User: "admin", Password: func() string { return brokertest.Password }},
	}
	_, err := runFile(t.Context(), t, cfg, "pattern: produce\nrate: 50\npartitions: 1\nwarmup: 0s\nduration: 2s\nrepeats: 1")
	if !strings.Contains(fmt.Sprint(err), "does not re-authenticate") {
		t.Errorf("got %v", err)
	}
}
