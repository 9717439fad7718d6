//go:build interop

package interop

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
)

const confluentVersion = "2.16.2"

// confluentPython returns a Python that has confluent-kafka.
func confluentPython(t *testing.T) string {
	venv := proctest.Installed(t, "confluent-kafka-"+confluentVersion, func(dir string) {
		run(t, nil, "", "python3", "-m", "venv", "--clear", dir)
		run(t, nil, "", filepath.Join(dir, "bin", "pip"), "install", "--quiet", "confluent-kafka=="+confluentVersion)
	})
	return filepath.Join(venv, "bin", "python")
}

// TestConfluentKafka runs the scenarios of testdata/confluent.py, which check
// their own results.
func TestConfluentKafka(t *testing.T) {
	t.Parallel()
	python := confluentPython(t)
	bootstrap := strings.Join(brokertest.Start(t).Addrs(), ",")
	for _, scenario := range []string{
		"records", "group classic", "group consumer", "transactions classic", "transactions consumer", "admin",
		"refusals", "patterns classic", "patterns consumer",
	} {
		t.Run(scenario, func(t *testing.T) {
			args := append([]string{"testdata/confluent.py", bootstrap}, strings.Fields(scenario)...)
			run(t, []string{"PYTHONOPTIMIZE="}, "", python, args...)
		})
	}
}
