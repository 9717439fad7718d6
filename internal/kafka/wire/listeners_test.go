package wire

import (
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func TestListenersShareTheLimitOnConnections(t *testing.T) {
	listen := func(name string) Listener {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		return Listener{Listener: l, Name: name}
	}
	lim := defaultLimits
	lim.connections = 2
	s := newServer(listen(""), NewMux(), nil, lim)
	s.named = []Listener{listen("other")}
	s.start()
	defer s.Close()
	for _, l := range []Listener{s.listener, s.named[0]} {
		wiretest.Ask[*kmsg.ApiVersionsResponse](wiretest.Dial(t, l.Addr().String()), new(kmsg.ApiVersionsRequest))
	}
	wiretest.Dial(t, s.named[0].Addr().String()).AwaitClose()
}
