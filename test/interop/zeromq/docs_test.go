//go:build interop

package zeromq

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// TestDocs runs the manual's examples in order, and checks what they say they print.
func TestDocs(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/using/zeromq.md")
	must(t, err)
	brokers, keys := brokertest.Start(t).Addrs(), newKeyring(t)
	g, open := startGateway(t, brokers, "jobs", nil)
	_, secured := startGateway(t, brokers, "unused", keys.servers()["CURVE"])
	const at = "tcp://127.0.0.1:"
	ports := strings.NewReplacer(at+"5555", open[0], at+"5556", open[1], at+"5557", open[2], at+"5558", open[3], at+"5559", secured[3])

	examples := regexp.MustCompile("(?s)```python\n(.*?)```").FindAllStringSubmatch(string(manual), -1)
	if len(examples) < 5 {
		t.Fatalf("found only %d examples", len(examples))
	}
	for _, example := range examples {
		var want string
		for _, line := range regexp.MustCompile("# prints (.*\n)").FindAllStringSubmatch(example[1], -1) {
			want += line[1]
		}
		if got := run(t, keys.dir, python(t), "-c", ports.Replace(example[1])); got != want {
			t.Errorf("%s\nprinted %q", example[1], got)
		}
	}
	must(t, g.Close())
	if s := g.Stats(); s.Malformed+s.Failed+s.BadPeers != 0 {
		t.Errorf("got %+v", s)
	}
}
