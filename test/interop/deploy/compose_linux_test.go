//go:build interop

package deploy

import (
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestCompose(t *testing.T) {
	var file struct {
		Services map[string]struct {
			Environment map[string]string
			Ports       []string
			Healthcheck struct{ Test []string }
		}
	}
	text, err := os.ReadFile("../../../deploy/compose.yaml")
	must(t, err)
	must(t, yaml.Unmarshal(text, &file))
	names := slices.Sorted(maps.Keys(file.Services))
	n := newNetwork(t, names, "localhost")
	var containers []container
	for i, name := range names {
		env := []string{"RAFTWOOD_DATA=/var/lib/raftwood"} // the image's
		for key, value := range file.Services[name].Environment {
			env = append(env, key+"="+value)
		}
		containers = append(containers, n.start(i, env, map[string]string{"/var/lib/raftwood": t.TempDir()}, "serve"))
		for _, port := range file.Services[name].Ports {
			at := strings.LastIndex(port, ":")
			n.publish(port[:at], i, port[at+1:])
		}
	}
	for i, name := range names {
		check := containers[i].raftwood(file.Services[name].Healthcheck.Test[2:]...)
		wait.For(t, name+" to be healthy", func() bool { return exec.CommandContext(t.Context(), check[0], check[1:]...).Run() == nil })
	}

	inside := func(args ...string) []string {
		return containers[0].raftwood(append(args, "--brokers", "broker-2:9093")...)
	}
	outside := func(args ...string) []string { return onHost(append(args, "--brokers", "127.0.0.1:9092")...) }
	exchange(t, inside, outside)
	expect(t, run(t, "", inside("cluster", "status")...), "1 broker-1:9092 up", "2 broker-2:9093 up", "3 broker-3:9094 up")
	expect(t, run(t, "", outside("cluster", "status")...), "1 127.0.0.1:9092 up", "2 127.0.0.1:9093 up", "3 127.0.0.1:9094 up")

	resp, err := http.Get("http://127.0.0.1:8080/api/topics")
	must(t, err)
	defer resp.Body.Close()
	console, err := io.ReadAll(resp.Body)
	must(t, err)
	expect(t, string(console), `"both"`)
}
