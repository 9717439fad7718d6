// Package sockets is the one ZeroMQ client that measures every implementation's
// echo server, and Raftwood's gateway.
package sockets

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-zeromq/zmq4"

	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
)

// replyTimeout is how long a server may owe a reply or a probe.
const replyTimeout = 30 * time.Second

// envelopeBytes is more than the frames of a message add to its value on the wire.
const envelopeBytes = 256

// clientSockets are the types by which the client sends and receives.
var clientSockets = map[string][2]zmq4.SocketType{
	load.ReqRep:   {zmq4.Req, zmq4.Req},
	load.Pair:     {zmq4.Pair, zmq4.Pair},
	load.PushPull: {zmq4.Push, zmq4.Pull},
	load.PubSub:   {zmq4.Pub, zmq4.Sub},
	load.Ingest:   {zmq4.Push},
	load.PushSub:  {zmq4.Push, zmq4.Sub},
}

// A Server returns at Out the messages that it gets at In. It is a [load.System].
type Server struct {
	In, Out  string
	Security zmtp.Security // the client's side
}

// Open fills in that there is one partition, and makes no connection yet.
func (s Server) Open(ctx context.Context, spec *load.Spec) (load.Topic, error) {
	spec.Partitions = 1
	if spec.Pattern == load.ReqRep {
		spec.Batch = spec.Size // so that each request is timed from its own start
		return &requests{link: s.link(ctx, *spec), listening: make(chan struct{})}, nil
	}
	return &streams{link: s.link(ctx, *spec)}, nil
}

// Handshake returns the median time from a TCP connect to the end of the ZMTP
// handshake, over connections that are made one after another.
func (s Server) Handshake(ctx context.Context, spec load.Spec) (time.Duration, error) {
	l := s.link(ctx, spec)
	defer l.hangUp()
	times := make([]time.Duration, 21)
	for i := range times {
		began := time.Now()
		c, err := l.dialIn()
		if err != nil {
			return 0, err
		}
		times[i] = time.Since(began)
		c.Close()
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}

// A link makes the connections of one run.
type link struct {
	Server
	spec   load.Spec
	life   context.Context
	hangUp context.CancelFunc // closes them all
}

func (s Server) link(ctx context.Context, spec load.Spec) link {
	life, hangUp := context.WithCancel(ctx)
	return link{s, spec, life, hangUp}
}

func (l link) dialIn() (*zmtp.Conn, error)  { return l.dial(l.In, clientSockets[l.spec.Pattern][0]) }
func (l link) dialOut() (*zmtp.Conn, error) { return l.dial(l.Out, clientSockets[l.spec.Pattern][1]) }

func (l link) dial(endpoint string, socket zmq4.SocketType) (*zmtp.Conn, error) {
	c, err := zmtp.Dial(l.life, endpoint, zmtp.Config{Type: socket, Security: l.Security, MaxMessageBytes: l.spec.Size + envelopeBytes})
	if err != nil {
		return nil, fmt.Errorf("connect a %s socket to %s: %w", socket, endpoint, err)
	}
	context.AfterFunc(l.life, func() { c.Close() })
	return c, nil
}

func (link) Ends(context.Context) ([]int64, error) { return nil, nil }

func (l link) Delete(context.Context) error {
	l.hangUp()
	return nil
}
