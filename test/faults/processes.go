//go:build faults

package faults

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/raftwood/raftwood/test/rig/proctest"
)

var (
	//go:embed testdata/time_offset.go.txt
	offsetSource string
	//go:embed testdata/clock.go.txt
	clockSource string
	//go:embed testdata/detour.go.txt
	detourSource string
)

// buildForFaults gives the broker a wall clock that a test can set, by editing
// package time itself, a scrub, index pages and a sweeper that come round within a test's life,
// and a way through the proxies to brokers that are not among its --peers.
var buildForFaults = sync.OnceValues(func() (proctest.Program, error) {
	goRoot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, err
	}
	timePackage := filepath.Join(strings.TrimSpace(string(goRoot)), "src", "time")
	const readClock = "\tsec, nsec, mono := runtimeNow()\n"
	const setDefaults = "func (c Config) withDefaults() Config {\n"
	return proctest.Build(
		proctest.Edit{Path: filepath.Join(timePackage, "time.go"), Old: readClock, New: readClock + "\tsec += WallOffset.Load()\n"},
		proctest.Edit{Path: filepath.Join(timePackage, "offset.go"), New: offsetSource},
		proctest.Edit{Path: "cmd/raftwood/clock.go", New: clockSource},
		proctest.Edit{Path: "replication/config.go", Old: "defaultScrubPause = time.Hour", New: "defaultScrubPause = 2 * time.Second"},
		proctest.Edit{Path: "replication/config.go", Old: setDefaults, New: setDefaults + "\tc.Dial = detour(c.Dir, c.Dial)\n"},
		proctest.Edit{Path: "partition/remote/tier.go", Old: "cmp.Or(c.Fanout, defaultFanout)", New: fmt.Sprint(pageFanout)},
		proctest.Edit{Path: "internal/cluster/tiering/keeper.go", Old: "defaultGrace = 5 * time.Minute", New: fmt.Sprintf("defaultGrace = time.Duration(%d)", objectGrace)},
		proctest.Edit{Path: "replication/detour.go", New: detourSource},
	)
})

// processes is the rig of real `raftwood serve` processes.
type processes struct {
	*proctest.Cluster
	t     testing.TB
	flags []string // that every broker gets
}

func newProcesses(t testing.TB, n *network, program proctest.Program) *processes {
	p := &processes{Cluster: program.New(t, len(n.ids)), t: t}
	for _, id := range n.ids {
		p.place(n, id)
		p.AddFlags(id, "--peers", peersFlag(n.peers(id)))
	}
	return p
}

// place gives a broker its addresses, certificates and object store.
func (p *processes) place(n *network, id int32) {
	p.AddFlags(id, p.flags...)
	p.AddFlags(id, "--listen", n.listen[id], "--advertise", n.clients[id].addr(), "--raft", n.raft[id])
	if n.trust != nil {
		p.AddFlags(id, "--tls-cert", n.certs.Cert, "--tls-key", n.certs.Key, "--tls-ca", n.certs.CA)
	}
}

func peersFlag(addrs map[int32]string) string {
	var peers []string
	for peer, addr := range addrs {
		peers = append(peers, fmt.Sprintf("%d=%s", peer, addr))
	}
	return strings.Join(peers, ",")
}

func (p *processes) launch(id int32)                { p.Launch(id) }
func (p *processes) serving(id int32) (bool, error) { return p.Serving(id) }
func (p *processes) kill(id int32)                  { p.Kill(id) }
func (p *processes) stop(id int32)                  { p.Terminate(id) }
func (p *processes) dir(id int32) string            { return p.Dir(id) }
func (p *processes) output(id int32) string         { return p.Output(id) }

// setClock puts a broker's wall clock so far ahead, from now on and in later runs.
func (p *processes) setClock(id int32, ahead time.Duration) {
	p.tell(id, ".clock", fmt.Append(nil, int64(ahead.Seconds())))
}

// addMachine makes ready a broker that will join, and has all links to it pass their proxies.
func (p *processes) addMachine(n *network) int32 {
	id := n.addMachine(p.t)
	p.place(n, p.Add())
	p.tellDetours(n)
	return id
}

// tellDetours has the brokers dial each other's Raft addresses through the proxies.
func (p *processes) tellDetours(n *network) {
	for _, from := range n.machines {
		detours := map[string]string{}
		for _, to := range n.machines {
			if to != from {
				detours[n.raft[to]] = n.link(from, to).addr()
			}
		}
		encoded, _ := json.Marshal(detours) // strings cannot fail
		p.tell(from, ".detours", encoded)
	}
}

// tell replaces a file that the edited program looks for beside its data folder.
func (p *processes) tell(id int32, suffix string, content []byte) {
	path := p.Dir(id) + suffix
	err := os.WriteFile(path+".tmp", content, 0o644)
	if err == nil {
		err = os.Rename(path+".tmp", path)
	}
	if err != nil {
		p.t.Fatal(err)
	}
}
