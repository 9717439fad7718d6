// Package layout holds the import rules that docs/internals/architecture.md states.
package layout

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/raftwood/raftwood/"

// layers runs from the top down. A package may import its own layer and those after it.
var layers = [][]string{
	{"test"},
	{"cmd", "examples"},
	{"bench"},
	{"internal/cli"},
	{"broker"},
	{"internal/server"},
	{"internal/gateway"},
	{"internal/backup"},
	{"internal/coordinator"},
	{"internal/cluster"},
	{"delayq"},
	{"partition"},
	{"replication"},
	{"log"},
	{"admin", "telemetry"},
	{"producer", "consumer", "worker"},
	{"internal/client"},
	{"credentials"},
	{"internal/kafka"},
	{"internal/mesh"},
	{"internal/storage"},
	{"internal/base"},
}

var (
	// clientSide talks to a cluster only through Kafka's protocol, and brokerSide is the cluster.
	clientSide = []string{"internal/gateway", "admin", "telemetry", "producer", "consumer", "worker", "internal/client", "credentials"}
	brokerSide = []string{"internal/coordinator", "internal/cluster", "delayq", "partition", "replication", "log", "internal/mesh", "internal/storage"}
	// brokerLibrary matches what no client links.
	brokerLibrary = regexp.MustCompile(`hashicorp|bolt|prometheus|go-oidc|go-jose|minio`)
)

// within reports whether pkg is in any of the module's folders.
func within(pkg string, folders []string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(pkg+"/", module+folder+"/") })
}

func layerOf(pkg string) int {
	return slices.IndexFunc(layers, func(folders []string) bool { return within(pkg, folders) })
}

// dependencies returns all that each of the module's packages links, its tests aside.
func dependencies(t *testing.T) map[string][]string {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	linked := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		names := strings.Fields(line)
		linked[names[0]] = names[1:]
	}
	if !slices.Contains(linked[module+"partition"], module+"replication") {
		t.Fatalf("go list gave:\n%s", out)
	}
	return linked
}

func TestImportsPointDown(t *testing.T) {
	linked := dependencies(t)
	for pkg, deps := range linked {
		if layerOf(pkg) < 0 {
			t.Errorf("%s is in no layer", pkg)
		}
		for _, dep := range deps {
			if _, own := linked[dep]; own && layerOf(dep) < layerOf(pkg) {
				t.Errorf("%s links %s, which is above it", pkg, dep)
			}
		}
	}
}

func TestClientsLinkNothingOfTheBroker(t *testing.T) {
	for pkg, deps := range dependencies(t) {
		for _, dep := range deps {
			if within(pkg, clientSide) && (within(dep, brokerSide) || brokerLibrary.MatchString(dep)) {
				t.Errorf("%s links %s", pkg, dep)
			}
		}
	}
}

func TestReplicationLinksNoKafkaAndLogNoRaft(t *testing.T) {
	linked := dependencies(t)
	for pkg, forbidden := range map[string]string{"replication": `internal/kafka|franz-go`, "log": `hashicorp|^net$`} {
		for _, dep := range linked[module+pkg] {
			if regexp.MustCompile(forbidden).MatchString(dep) {
				t.Errorf("%s links %s", pkg, dep)
			}
		}
	}
}

func TestOnlyTelemetryLinksOpenTelemetry(t *testing.T) {
	for pkg, deps := range dependencies(t) {
		links := slices.ContainsFunc(deps, func(dep string) bool { return strings.HasPrefix(dep, "go.opentelemetry.io/") })
		if links != (pkg == module+"telemetry") {
			t.Errorf("%s links OpenTelemetry: %v", pkg, links)
		}
	}
}
