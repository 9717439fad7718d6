//go:build faults

package faults

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/proctest"
)

var (
	//go:embed testdata/time_offset.go.txt
	offsetSource string
	//go:embed testdata/clock.go.txt
	clockSource string
)

// buildForFaults gives the broker a wall clock that a test can set, by editing
// package time itself, and a scrub that comes round within a test's life.
var buildForFaults = sync.OnceValues(func() (proctest.Program, error) {
	goRoot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, err
	}
	timePackage := filepath.Join(strings.TrimSpace(string(goRoot)), "src", "time")
	const readClock = "\tsec, nsec, mono := runtimeNow()\n"
	return proctest.Build(
		proctest.Edit{Path: filepath.Join(timePackage, "time.go"), Old: readClock, New: readClock + "\tsec += WallOffset.Load()\n"},
		proctest.Edit{Path: filepath.Join(timePackage, "offset.go"), New: offsetSource},
		proctest.Edit{Path: "cmd/raftwood/clock.go", New: clockSource},
		proctest.Edit{Path: "replication/config.go", Old: "defaultScrubPause = time.Hour", New: "defaultScrubPause = 2 * time.Second"},
	)
})

// processes is the rig of real `raftwood serve` processes.
type processes struct {
	*proctest.Cluster
	t testing.TB
}

func newProcesses(t testing.TB, n *network, program proctest.Program) *processes {
	p := &processes{program.New(t, len(n.ids)), t}
	for _, id := range n.ids {
		var peers []string
		for peer, addr := range n.peers(id) {
			peers = append(peers, fmt.Sprintf("%d=%s", peer, addr))
		}
		p.AddFlags(id, "--listen", n.listen[id], "--advertise", n.clients[id].addr(), "--raft", n.raft[id], "--peers", strings.Join(peers, ","))
	}
	return p
}

func (p *processes) launch(id int32)                { p.Launch(id) }
func (p *processes) serving(id int32) (bool, error) { return p.Serving(id) }
func (p *processes) kill(id int32)                  { p.Kill(id) }
func (p *processes) stop(id int32)                  { p.Terminate(id) }
func (p *processes) dir(id int32) string            { return p.Dir(id) }
func (p *processes) output(id int32) string         { return p.Output(id) }

// setClock puts a broker's wall clock so far ahead, from now on and in later runs.
func (p *processes) setClock(id int32, ahead time.Duration) {
	path := p.Dir(id) + ".clock"
	err := os.WriteFile(path+".tmp", fmt.Append(nil, int64(ahead.Seconds())), 0o644)
	if err == nil {
		err = os.Rename(path+".tmp", path)
	}
	if err != nil {
		p.t.Fatal(err)
	}
}
