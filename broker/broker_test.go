package broker_test

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/broker"
)

func TestABrokerRunsAlone(t *testing.T) {
	t.Parallel()
	cfg := broker.Config{Dir: filepath.Join(t.TempDir(), "made", "as needed")}
	node, err := broker.Start(testContext(t), cfg)
	must(t, err)
	produce(t, []string{node.Addr()}, "orders", "a", "b")
	must(t, node.Close())
	must(t, node.Close())

	cfg.Raft = "127.0.0.1:0"
	node, err = broker.Start(testContext(t), cfg)
	must(t, err)
	defer node.Close()
	expectValues(t, []string{node.Addr()}, "orders", "a", "b")
}

func TestClientsAreToldTheAdvertisedAddress(t *testing.T) {
	t.Parallel()
	node, err := broker.Start(testContext(t), broker.Config{Dir: t.TempDir(), Advertise: "localhost:19092"})
	must(t, err)
	defer node.Close()
	if node.Addr() != "localhost:19092" {
		t.Errorf("the address is %s", node.Addr())
	}
}

func TestAFailedStartNamesItsCauseInOneLine(t *testing.T) {
	t.Parallel()
	held, used := t.TempDir(), t.TempDir()
	running, err := broker.Start(testContext(t), broker.Config{ID: 1, Dir: held})
	must(t, err)
	defer running.Close()
	stopped, err := broker.Start(testContext(t), broker.Config{ID: 1, Dir: used})
	must(t, err)
	must(t, stopped.Close())

	const free = "127.0.0.1:0"
	taken, empty := running.Addr(), t.TempDir()
	for cause, cfg := range map[string]broker.Config{
		"clients on " + taken + ": bind: address already in use": {Dir: empty, Listen: taken},
		"peers on " + taken + ": bind: address already in use":   {Dir: empty, Raft: taken},

		"in use by another process":    {ID: 1, Dir: held},
		"belongs to broker 1":          {ID: 2, Dir: used},
		"belongs to another cluster":   {ID: 1, Dir: used, Raft: free, Peers: map[int32]string{1: stopped.Addr(), 2: taken}},
		"give an address to advertise": {Dir: empty, Listen: "0.0.0.0:0"},
		"is not HOST:PORT":             {Dir: empty, Listen: "9092"},
		"names no host":                {Dir: empty, Advertise: "[::]:9092"},
		"needs a port":                 {Dir: empty, Advertise: "localhost:0"},
		"no data folder":               {},
		"id -1 is negative":            {ID: -1, Dir: empty},
		"do not include this broker":   {ID: 3, Dir: empty, Peers: map[int32]string{1: taken}},
		"the same address":             {ID: 1, Dir: empty, Raft: free, Peers: map[int32]string{1: taken, 2: taken}},
	} {
		node, err := broker.Start(testContext(t), cfg)
		if err == nil {
			must(t, node.Close())
		}
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, cause)
		}
	}
}

func TestACancelledStartLetsGoOfItsFolder(t *testing.T) {
	t.Parallel()
	peer, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer peer.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		if conn, err := peer.Accept(); err == nil {
			conn.Close()
		}
		cancel()
	}()

	cfg := broker.Config{ID: 1, Dir: t.TempDir(), Raft: "127.0.0.1:0", Peers: map[int32]string{1: "127.0.0.1:1", 2: peer.Addr().String()}}
	if _, err := broker.Start(ctx, cfg); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	node, err := broker.Start(testContext(t), broker.Config{ID: 1, Dir: cfg.Dir})
	must(t, err)
	must(t, node.Close())
}
