package zeromq

import (
	"bytes"
	"strings"
	"testing"

	"github.com/go-zeromq/zmq4"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestEveryEndpointActsAsTheGatewaysUser(t *testing.T) {
	t.Parallel()
	addrs := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, AdminPassword: brokertest.Password}).Addrs()
	brokertest.AddUser(t, addrs, "gateway", brokertest.Allow(access.Topic, "ours*", access.All), brokertest.Allow(access.Group, access.Any, access.All))
	cfg := Config{Brokers: addrs, Ingest: anyPort, Publish: anyPort, RPC: anyPort, Work: []Work{{"ours", anyPort}}}
	if _, err := Start(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), "no user and password") {
		t.Fatalf("with no credentials, got %v", err)
	}
	cfg.Credentials = &credentials.Credentials{User: "gateway", Password: func() string { return brokertest.Password }}
	g := start(t, cfg)

	rpc := dial(t, g, zmq4.Dealer)
	rpc.send("|produce|ours|first")
	rpc.receive()
	dial(t, g, zmq4.Pull).expect("ours||first")
	rpc.take("ours", "1||first")

	push, sub := dial(t, g, zmq4.Push), dial(t, g, zmq4.Sub)
	sub.send("\x01")
	published := make(chan []byte, 1)
	go func() {
		frames, _ := sub.Recv()
		published <- bytes.Join(frames, []byte("|"))
	}()
	wait.For(t, "a live record", func() bool {
		push.send("ours|live")
		return len(published) > 0
	})
	if got := string(<-published); got != "ours||live" {
		t.Errorf("a subscriber got %q", got)
	}

	rpc = dial(t, g, zmq4.Dealer)
	for request, want := range map[string]string{"|produce|theirs|v": "|error|not-written|", "|fetch|theirs|0|0": "|error|denied|", "|take|q|theirs": "|error|denied|"} {
		rpc.send("%s", request)
		if got := rpc.receive(); !strings.HasPrefix(got, want) {
			t.Errorf("%s got %q", request, got)
		}
	}
}
