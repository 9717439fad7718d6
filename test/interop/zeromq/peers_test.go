//go:build interop

package zeromq

import (
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/internal/gateway/zeromq"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestPyzmq(t *testing.T) {
	tour(t, python(t), testdata(t, "tour.py"))
}

func TestJeroMQ(t *testing.T) {
	tour(t, java(t, testdata(t, "Tour.java"))...)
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
			// Each tour sends a malformed and an oversized message, and a bad and an oversized request.
			wait.For(t, "the bad peers to be counted", func() bool { return g.Stats().BadPeers > int64(len(endpoints)) })
			if s := g.Stats(); s.Malformed != 3 || s.Failed != 0 {
				t.Errorf("got %+v", s)
			}
		})
	}
}

func TestCertificatesOfPyzmqAreRead(t *testing.T) {
	dir := t.TempDir()
	run(t, dir, python(t), "-c", `import zmq.auth; zmq.auth.create_certificates(".", "bob", metadata={"name": "Bob B"})`)
	secret, err := zeromq.ReadSecretKey(filepath.Join(dir, "bob.key_secret"))
	must(t, err)
	if public, err := zeromq.ReadPublicKeys(filepath.Join(dir, "bob.key")); err != nil || !slices.Equal(public, []zmtp.Key{secret.Public()}) {
		t.Fatalf("got %v, %v", public, err)
	}
}
