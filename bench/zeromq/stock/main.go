// Command stock is the echo server on zmq4's own sockets. They check no password
// and lack CURVE, so it takes only NULL.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"strconv"

	"github.com/go-zeromq/zmq4"
)

func main() {
	if len(os.Args) != 3 || os.Args[2] != "NULL" {
		log.Fatal("usage: stock PATTERN NULL")
	}
	ctx := context.Background()
	var in, out zmq4.Socket
	switch os.Args[1] {
	case "req-rep":
		in = bind(zmq4.NewRep(ctx))
		out = in
	case "pair":
		in = bind(zmq4.NewPair(ctx))
		out = in
	case "push-pull":
		in, out = bind(zmq4.NewPull(ctx)), bind(zmq4.NewPush(ctx))
	case "pub-sub":
		in, out = bind(zmq4.NewSub(ctx)), bind(zmq4.NewPub(ctx))
		hwm, err := strconv.Atoi(os.Getenv("ECHO_HWM"))
		check(err)
		check(out.SetOption(zmq4.OptionHWM, hwm))
		check(in.SetOption(zmq4.OptionSubscribe, ""))
	default:
		log.Fatalf("unknown pattern %q", os.Args[1])
	}
	fmt.Printf("tcp://%s tcp://%s zmq4 %s\n", in.Addr(), out.Addr(), version())
	for {
		// An error means that a peer has left.
		if message, err := in.Recv(); err == nil {
			_ = out.Send(message)
		}
	}
}

func version() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "github.com/go-zeromq/zmq4" {
				return module.Version
			}
		}
	}
	return ""
}

func bind(socket zmq4.Socket) zmq4.Socket {
	check(socket.Listen("tcp://127.0.0.1:0"))
	return socket
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
