//go:build interop

package zeromq

import (
	"strings"
	"testing"

	"github.com/raftwood/raftwood/bench"
)

// TestEchoServers shows that our client side agrees with each library's server,
// in every pattern and under every mechanism. logbench audits each message.
func TestEchoServers(t *testing.T) {
	for _, server := range []string{"zmq4", "libzmq", "pyzmq", "jeromq"} {
		t.Run(server, func(t *testing.T) {
			t.Parallel()
			cfg := bench.Config{Dir: t.TempDir(), Log: t.Output()}
			for _, load := range []string{"req-rep null 255", "req-rep curve 200000", "pair null 200000", "pair plain 256", "push-pull null 16", "push-pull curve 256", "pub-sub null 256"} {
				s, values := bench.NewScenario(load), append(strings.Fields(load), server, "50", "0s", "1")
				for i, key := range []string{"pattern", "mechanism", "size", "systems", "count", "warmup", "repeats"} {
					must(t, s.Set(key, values[i]))
				}
				cfg.Scenarios = append(cfg.Scenarios, s)
			}
			results, err := bench.Run(t.Context(), cfg)
			must(t, err)
			var text strings.Builder
			must(t, results.Write(&text, bench.Table))
			wantRuns, wantSkips := 7, 0
			if server == "zmq4" { // which has only NULL
				wantRuns, wantSkips = 4, 3
			}
			if strings.Count(text.String(), "All 50 records came back once, whole and in order.") != wantRuns || strings.Count(text.String(), "Skipped") != wantSkips {
				t.Errorf("got\n%s", &text)
			}
		})
	}
}
