//go:build interop

package zeromq

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/go-zeromq/zmq4"

	"github.com/raftwood/raftwood/internal/zmtp"
)

const echoDir = "../../bench/zeromq/"

// echoServers build each server, and return its command.
var echoServers = map[string]func(testing.TB) []string{
	"raftwood": func(t testing.TB) []string { return compiled(t, "go", "build", "-o", "", echoDir+"raftwood") },
	"stock":    func(t testing.TB) []string { return compiled(t, "go", "build", "-o", "", echoDir+"stock") },
	"libzmq": func(t testing.TB) []string {
		return compiled(t, "cc", "-O2", "-Wall", "-Werror", "-pthread", "-o", "", echoDir+"libzmq/echo.c", "-lzmq")
	},
	"pyzmq":  func(t testing.TB) []string { return []string{python(t), echoDir + "pyzmq/echo.py"} },
	"jeromq": func(t testing.TB) []string { return java(t, echoDir+"jeromq/Echo.java") },
}

// compiled runs a compiler, with the program's path in place of the empty argument.
func compiled(t testing.TB, command ...string) []string {
	program := filepath.Join(t.TempDir(), "echo")
	command[slices.Index(command, "")] = program
	run(t, ".", command...)
	return []string{program}
}

var clientSockets = map[string][]zmq4.SocketType{
	"reqrep": {zmq4.Req}, "pair": {zmq4.Pair}, "pushpull": {zmq4.Push, zmq4.Pull}, "pubsub": {zmq4.Pub, zmq4.Sub},
}

// startEcho returns the connections that send to a new server and receive from it.
func startEcho(t testing.TB, command []string, pattern, mechanism string) (to, from *zmtp.Conn) {
	serverKey, clientKey := zmtp.NewSecret(), zmtp.NewSecret()
	server := exec.Command(command[0], slices.Concat(command[1:], []string{pattern, mechanism})...)
	server.Stderr = t.Output()
	server.Env = append(os.Environ(), "ECHO_HWM=1000", "ECHO_PASSWORD=sesame",
		"ECHO_SECRET_KEY="+serverKey.Z85(), "ECHO_CLIENT_KEY="+clientKey.Public().Z85())
	stdin, err := server.StdinPipe()
	must(t, err)
	stdout, err := server.StdoutPipe()
	must(t, err)
	must(t, server.Start())
	watchdog := time.AfterFunc(patience, func() { _ = server.Process.Kill() })
	t.Cleanup(func() {
		defer watchdog.Stop()
		stdin.Close()
		must(t, server.Wait())
	})
	var endpoints [2]string
	_, err = fmt.Fscanln(stdout, &endpoints[0], &endpoints[1])
	must(t, err)

	security := map[string]zmtp.Security{"PLAIN": zmtp.PlainClient("bench", "sesame"), "CURVE": zmtp.CurveClient(clientKey, serverKey.Public())}
	var conns []*zmtp.Conn
	for i, socket := range clientSockets[pattern] {
		c, err := zmtp.Dial(t.Context(), endpoints[i], zmtp.Config{Type: socket, Security: security[mechanism]})
		must(t, err)
		t.Cleanup(func() { c.Close() })
		conns = append(conns, c)
	}
	to, from = conns[0], conns[len(conns)-1]
	if to != from {
		awaitRelay(t, to, from, pattern == "pubsub")
	}
	return to, from
}

// awaitRelay sends probes until one comes back, since a server may drop messages
// until it has taken in the receiver.
func awaitRelay(t testing.TB, to, from *zmtp.Conn, subscribe bool) {
	if subscribe {
		must(t, from.Send([]byte{1}))
	}
	heard := make(chan struct{})
	go func() {
		for {
			select {
			case <-heard:
				_ = to.Send([]byte("last")) // Recv reports a broken connection
				return
			case <-time.After(10 * time.Millisecond):
				_ = to.Send([]byte("probe"))
			}
		}
	}()
	frames, err := from.Recv()
	close(heard)
	for err == nil && string(frames[0]) != "last" {
		frames, err = from.Recv()
	}
	must(t, err)
}

// TestEchoServers also shows that our client side agrees with each library's server.
func TestEchoServers(t *testing.T) {
	for name, build := range echoServers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			command := build(t)
			for _, c := range [][2]string{{"reqrep", "NULL"}, {"pair", "PLAIN"}, {"pushpull", "CURVE"}, {"pubsub", "NULL"}} {
				pattern, mechanism := c[0], c[1]
				if name == "stock" {
					mechanism = "NULL"
				}
				t.Run(pattern+"-"+mechanism, func(t *testing.T) {
					to, from := startEcho(t, command, pattern, mechanism)
					for _, size := range []int{1, 255, 256, 200_000} {
						message := [][]byte{bytes.Repeat([]byte("x"), size)}
						if pattern == "reqrep" {
							message = slices.Insert(message, 0, nil)
						}
						must(t, to.Send(message...))
						if got, err := from.Recv(); err != nil || !slices.EqualFunc(got, message, bytes.Equal) {
							t.Fatalf("%d bytes: got %.20q, %v", size, got, err)
						}
					}
				})
			}
		})
	}
}

// BenchmarkEcho measures each server with the same client.
func BenchmarkEcho(b *testing.B) {
	for name, build := range echoServers {
		b.Run(name, func(b *testing.B) {
			command := build(b)
			b.Run("reqrep-64B", func(b *testing.B) {
				c, _ := startEcho(b, command, "reqrep", "NULL")
				for payload := make([]byte, 64); b.Loop(); {
					must(b, c.Send(nil, payload))
					_, err := c.Recv()
					must(b, err)
				}
			})
			b.Run("pushpull-256B", func(b *testing.B) {
				to, from := startEcho(b, command, "pushpull", "NULL")
				b.ResetTimer()
				go func() {
					payload := make([]byte, 256)
					for range b.N {
						_ = to.Queue(payload) // Recv reports a broken connection
					}
					_ = to.Flush()
				}()
				for range b.N {
					if _, err := from.Recv(); err != nil {
						b.Fatal(err)
					}
				}
			})
		})
	}
}
