// Command raftwood is the echo server on Raftwood's ZMTP layer. That layer has no
// queues, so it ignores ECHO_HWM, and waits for a slow subscriber.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"sync"

	"github.com/go-zeromq/zmq4"

	"github.com/raftwood/raftwood/internal/zmtp"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: raftwood PATTERN MECHANISM")
	}
	security := secure(os.Args[2])
	listen := func(socket zmq4.SocketType, serve func(*zmtp.Conn) error) string {
		server, err := zmtp.Listen(must(zmtp.Resolve("tcp://127.0.0.1:*")), zmtp.ServerConfig{
			Config: zmtp.Config{Type: socket, Security: security, MaxMessageBytes: 64 << 20},
			Serve:  func(_ context.Context, c *zmtp.Conn) error { return serve(c) },
		})
		return must(server, err).Endpoint()
	}
	var in, out string
	switch r := newRelay(); os.Args[1] {
	case "reqrep":
		in = listen(zmq4.Rep, echo)
		out = in
	case "pair":
		in = listen(zmq4.Pair, echo)
		out = in
	case "pushpull":
		in, out = listen(zmq4.Pull, r.deal), listen(zmq4.Push, r.join)
	case "pubsub":
		in, out = listen(zmq4.Sub, r.broadcast), listen(zmq4.Pub, r.join)
	default:
		log.Fatalf("unknown pattern %q", os.Args[1])
	}
	fmt.Println(in, out)
	must(io.Copy(io.Discard, os.Stdin))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func secure(mechanism string) zmtp.Security {
	switch mechanism {
	case "NULL":
	case "PLAIN":
		return zmtp.PlainServer(map[string]string{"bench": os.Getenv("ECHO_PASSWORD")})
	case "CURVE":
		return zmtp.CurveServer(must(zmtp.ParseKey(os.Getenv("ECHO_SECRET_KEY"))), []zmtp.Key{must(zmtp.ParseKey(os.Getenv("ECHO_CLIENT_KEY")))})
	default:
		log.Fatalf("unknown mechanism %q", mechanism)
	}
	return nil
}

func echo(c *zmtp.Conn) error {
	for {
		frames, err := c.Recv()
		if err == nil {
			err = c.Queue(frames...)
		}
		if err == nil && !c.Buffered() {
			err = c.Flush()
		}
		if err != nil {
			return err
		}
	}
}

// A relay passes messages from the peers that send to those that receive.
type relay struct {
	mu        sync.Mutex
	joined    sync.Cond
	receivers []*zmtp.Conn // replaced, never changed
}

func newRelay() *relay {
	r := &relay{}
	r.joined.L = &r.mu
	return r
}

// join leaves subscriptions to the SUB socket, which filters too.
func (r *relay) join(c *zmtp.Conn) (err error) {
	r.mu.Lock()
	r.receivers = append(slices.Clip(r.receivers), c)
	r.joined.Broadcast()
	r.mu.Unlock()
	for err == nil {
		_, err = c.Recv()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.receivers = slices.DeleteFunc(slices.Clone(r.receivers), func(other *zmtp.Conn) bool { return other == c })
	return err
}

func (r *relay) deal(c *zmtp.Conn) error {
	turn := 0
	return r.forward(c, func(all []*zmtp.Conn) []*zmtp.Conn {
		turn = (turn + 1) % len(all)
		return all[turn : turn+1]
	})
}

func (r *relay) broadcast(c *zmtp.Conn) error {
	if err := c.Send([]byte{1}); err != nil { // subscribes to everything
		return err
	}
	return r.forward(c, func(all []*zmtp.Conn) []*zmtp.Conn { return all })
}

// forward ignores a failed write, since join sees that receiver leave.
func (r *relay) forward(c *zmtp.Conn, choose func([]*zmtp.Conn) []*zmtp.Conn) error {
	for {
		frames, err := c.Recv()
		if err != nil {
			return err
		}
		r.mu.Lock()
		for len(r.receivers) == 0 {
			r.joined.Wait()
		}
		all := r.receivers
		r.mu.Unlock()
		for _, receiver := range choose(all) {
			_ = receiver.Queue(frames...)
		}
		if !c.Buffered() {
			for _, receiver := range all {
				_ = receiver.Flush()
			}
		}
	}
}
