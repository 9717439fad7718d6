//go:build interop

package zeromq

import (
	"bufio"
	"bytes"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-zeromq/zmq4"

	"github.com/raftwood/raftwood/internal/brokertest"
	"github.com/raftwood/raftwood/internal/gateway"
	"github.com/raftwood/raftwood/internal/wait"
	"github.com/raftwood/raftwood/internal/zmtp"
)

func TestPyzmq(t *testing.T) {
	tour(t, python(t), testdata(t, "tour.py"))
}

func TestJeroMQ(t *testing.T) {
	jars := installed(t, "jeromq-"+jeromqVersion, func(dir string) {
		for _, artifact := range []string{"org.zeromq:jeromq:" + jeromqVersion, "eu.neilalexander:jnacl:1.0.0"} {
			run(t, dir, "mvn", "--quiet", "--batch-mode", mavenCopy, "-Dartifact="+artifact, "-DoutputDirectory="+dir)
		}
	})
	classes := t.TempDir()
	path := filepath.Join(jars, "*") + string(filepath.ListSeparator) + classes
	run(t, classes, "javac", "-cp", path, "-d", classes, testdata(t, "Tour.java"))
	tour(t, "java", "-cp", path, "Tour")
}

// tour runs a program that uses every endpoint, under each mechanism, while bad
// peers are connected to each.
func tour(t *testing.T, program ...string) {
	t.Parallel()
	brokers, keys := brokertest.Start(t).Addrs(), newKeyring(t)
	for mechanism, security := range keys.servers() {
		t.Run(mechanism, func(t *testing.T) {
			topic := "tour-" + mechanism
			brokertest.CreateTopic(t, brokers, topic, 1, nil)
			brokertest.CreateTopic(t, brokers, topic+".live", 1, nil)
			g, endpoints := startGateway(t, brokers, topic, security)
			for _, endpoint := range endpoints {
				for _, input := range []string{"", "\xff", "GET / HTTP/1.1\r\n\r\n"} {
					bad, err := net.Dial("tcp", strings.TrimPrefix(endpoint, "tcp://"))
					must(t, err)
					defer bad.Close()
					_, err = bad.Write([]byte(input))
					must(t, err)
				}
			}
			args := []string{mechanism, keys.server.Public().Z85(), keys.alice.Public().Z85(), keys.alice.Z85(), topic}
			run(t, keys.dir, slices.Concat(program, args, endpoints)...)
			// Each tour sends one malformed message, one bad request and one oversized message.
			wait.For(t, "the bad peers to be counted", func() bool { return g.Stats().BadPeers > int64(len(endpoints)) })
			if s := g.Stats(); s.Malformed != 2 || s.Failed != 0 {
				t.Errorf("got %+v", s)
			}
		})
	}
}

func TestOurClientAgainstLibzmq(t *testing.T) {
	interpreter, keys := python(t), newKeyring(t)
	for mechanism, security := range map[string]zmtp.Security{
		"NULL": nil, "PLAIN": zmtp.PlainClient("alice", "sesame"), "CURVE": zmtp.CurveClient(keys.alice, keys.server.Public()),
	} {
		t.Run(mechanism, func(t *testing.T) {
			server := exec.CommandContext(t.Context(), interpreter, testdata(t, "echo.py"), mechanism)
			server.Dir, server.Stderr = keys.dir, t.Output()
			out, err := server.StdoutPipe()
			must(t, err)
			must(t, server.Start())
			t.Cleanup(func() { _ = server.Wait() }) // the context has killed it
			endpoint, err := bufio.NewReader(out).ReadString('\n')
			must(t, err)

			c, err := zmtp.Dial(t.Context(), endpoint, zmtp.Config{Type: zmq4.Req, Security: security})
			must(t, err)
			defer c.Close()
			for _, size := range []int{0, 255, 256, 200_000} {
				request := [][]byte{nil, []byte("first"), bytes.Repeat([]byte("x"), size)}
				must(t, c.Send(request...))
				if reply, err := c.Recv(); err != nil || !slices.EqualFunc(reply, request, bytes.Equal) {
					t.Fatalf("%d bytes: got %.20q, %v", size, reply, err)
				}
			}
		})
	}
}

func TestCertificatesOfPyzmqAreRead(t *testing.T) {
	dir := t.TempDir()
	run(t, dir, python(t), "-c", `import zmq.auth; zmq.auth.create_certificates(".", "bob", metadata={"name": "Bob B"})`)
	secret, err := gateway.ReadSecretKey(filepath.Join(dir, "bob.key_secret"))
	must(t, err)
	if public, err := gateway.ReadPublicKeys(filepath.Join(dir, "bob.key")); err != nil || !slices.Equal(public, []zmtp.Key{secret.Public()}) {
		t.Fatalf("got %v, %v", public, err)
	}
}
