//go:build interop

package zeromq

import (
	"context"
	"log/slog"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/gateway/zeromq"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
	"github.com/raftwood/raftwood/test/rig/proctest"
)

const (
	pyzmqVersion  = "27.3.0"
	jeromqVersion = "0.6.0"
	mavenCopy     = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy"

	anyPort = "tcp://127.0.0.1:*"

	// waitTimeout is generous, since it only decides how soon a broken test fails.
	waitTimeout = 3 * time.Minute
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run returns the output of a program that is run in dir. A missing program
// fails the test.
func run(t testing.TB, dir string, command ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = dir, t.Output(), time.Second
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%.300s: %v\n%s", strings.Join(command, " "), err, out)
	}
	return string(out)
}

func python(t testing.TB) string {
	return filepath.Join(proctest.Installed(t, "pyzmq-"+pyzmqVersion, func(dir string) {
		run(t, dir, "python3", "-m", "venv", "--clear", dir)
		run(t, dir, filepath.Join(dir, "bin", "pip"), "install", "--quiet", "pyzmq=="+pyzmqVersion)
	}), "bin", "python")
}

// java compiles a source file against JeroMQ, and returns the command that runs it.
func java(t testing.TB, source string) []string {
	jars := proctest.Installed(t, "jeromq-"+jeromqVersion, func(dir string) {
		for _, artifact := range []string{"org.zeromq:jeromq:" + jeromqVersion, "eu.neilalexander:jnacl:1.0.0"} {
			run(t, dir, "mvn", "--quiet", "--batch-mode", mavenCopy, "-Dartifact="+artifact, "-DoutputDirectory="+dir)
		}
	})
	classes := t.TempDir()
	path := filepath.Join(jars, "*") + string(filepath.ListSeparator) + classes
	run(t, ".", "javac", "-cp", path, "-d", classes, source)
	return []string{"java", "-cp", path, strings.TrimSuffix(filepath.Base(source), ".java")}
}

func testdata(t testing.TB, name string) string {
	path, err := filepath.Abs(filepath.Join("testdata", name))
	must(t, err)
	return path
}

// startGateway serves every pattern. It returns the endpoints of ingest, publish,
// work and rpc.
func startGateway(t testing.TB, brokers []string, workTopic string, security zmtp.Security) (*zeromq.Gateway, []string) {
	g, err := zeromq.Start(t.Context(), zeromq.Config{
		Brokers: brokers, Ingest: anyPort, Publish: anyPort, Work: []zeromq.Work{{Topic: workTopic, Endpoint: anyPort}}, RPC: anyPort,
		Security: security, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	must(t, err)
	t.Cleanup(func() { must(t, g.Close()) })
	var endpoints []string
	for _, e := range g.Endpoints() {
		endpoints = append(endpoints, e.Address)
	}
	return g, endpoints
}

// A keyring is a folder with the certificates of "gateway" and "alice".
type keyring struct {
	dir           string
	server, alice zmtp.Key // secret
}

func newKeyring(t testing.TB) keyring {
	k := keyring{dir: t.TempDir()}
	for name, secret := range map[string]*zmtp.Key{"gateway": &k.server, "alice": &k.alice} {
		path := filepath.Join(k.dir, name)
		_, err := zeromq.WriteKeys(path+".key", path+".key_secret")
		must(t, err)
		*secret, err = zeromq.ReadSecretKey(path + ".key_secret")
		must(t, err)
	}
	return k
}

// servers returns the mechanisms that admit alice.
func (k keyring) servers() map[string]zmtp.Security {
	return map[string]zmtp.Security{
		"NULL":  nil,
		"PLAIN": zmtp.PlainServer(map[string]string{"alice": "sesame"}),
		"CURVE": zmtp.CurveServer(k.server, []zmtp.Key{k.alice.Public()}),
	}
}
