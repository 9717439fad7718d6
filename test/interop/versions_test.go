//go:build interop

package interop

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

const kafkaPythonVersion = "3.0.12"

// A client that is told which Kafka to expect sends its versions without asking.
func TestEachAPIHasAllOfKafkasVersions(t *testing.T) {
	t.Parallel()
	r, err := startLauncher(t).call("", "Versions", []string{}...)
	must(t, err)
	kafka := map[int16][2]int16{}
	for line := range strings.Lines(r.Stdout) {
		var key, oldest, latest int16
		_, err := fmt.Sscan(line, &key, &oldest, &latest)
		must(t, err)
		kafka[key] = [2]int16{oldest, latest}
	}
	conn := wiretest.Dial(t, brokertest.StartWith(t, broker.ClusterConfig{Size: 1}).Addrs()[0])
	for _, ours := range wiretest.Ask[*kmsg.ApiVersionsResponse](conn, new(kmsg.ApiVersionsRequest)).ApiKeys {
		switch theirs, known := kafka[ours.ApiKey]; {
		case ours.ApiKey > kmsg.MaxKey: // Raftwood's own
		case !known:
			t.Errorf("Kafka does not list %s\n%s", kmsg.NameForKey(ours.ApiKey), r.Stderr)
		case ours.MinVersion > theirs[0] || ours.MaxVersion < theirs[1]:
			t.Errorf("%s has versions %d to %d, and in Kafka %d to %d", kmsg.NameForKey(ours.ApiKey), ours.MinVersion, ours.MaxVersion, theirs[0], theirs[1])
		}
	}
}

func TestKafkaPythonWithAPinnedVersion(t *testing.T) {
	t.Parallel()
	venv := proctest.Installed(t, "kafka-python-"+kafkaPythonVersion, func(dir string) {
		run(t, nil, "", "python3", "-m", "venv", "--clear", dir)
		run(t, nil, "", filepath.Join(dir, "bin", "pip"), "install", "--quiet", "kafka-python=="+kafkaPythonVersion)
	})
	addr := brokertest.StartWith(t, broker.ClusterConfig{Size: 1}).Addrs()[0]
	run(t, []string{"PYTHONOPTIMIZE="}, "", filepath.Join(venv, "bin", "python"), "testdata/pinned.py", addr, "3.5", "3.9", "4.0", "4.2")
}
