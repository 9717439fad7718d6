// Command raftwood is the echo server on Raftwood's ZMTP layer. Only subscribers have
// queues, and so a high-water mark. Any other peer is written to by the goroutine that reads.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/go-zeromq/zmq4"

	"github.com/raftwood/raftwood/internal/gateway/zmtp"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: raftwood PATTERN MECHANISM")
	}
	security := secure(os.Args[2])
	listen := func(socket zmq4.SocketType, serve func(context.Context, *zmtp.Conn) error) string {
		server, err := zmtp.Listen(must(zmtp.Resolve("tcp://127.0.0.1:*")), zmtp.ServerConfig{
			Config: zmtp.Config{Type: socket, Security: security, MaxMessageBytes: 64 << 20},
			Serve:  serve,
		})
		return must(server, err).Endpoint()
	}
	var in, out string
	switch r := newRelay(must(strconv.Atoi(os.Getenv("ECHO_HWM")))); os.Args[1] {
	case "req-rep":
		in = listen(zmq4.Rep, echo)
		out = in
	case "pair":
		in = listen(zmq4.Pair, echo)
		out = in
	case "push-pull":
		in, out = listen(zmq4.Pull, r.deal), listen(zmq4.Push, r.join)
	case "pub-sub":
		in, out = listen(zmq4.Sub, r.broadcast), listen(zmq4.Pub, r.join)
	default:
		log.Fatalf("unknown pattern %q", os.Args[1])
	}
	fmt.Println(in, out, "Raftwood's ZMTP layer")
	select {}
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

func echo(_ context.Context, c *zmtp.Conn) error {
	for {
		frames, err := c.Recv()
		if err == nil {
			err = c.Queue(frames...)
		}
		if err == nil && c.Buffered() == 0 {
			err = c.Flush()
		}
		if err != nil {
			return err
		}
	}
}
