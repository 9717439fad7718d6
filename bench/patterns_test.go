package bench

import (
	"strings"
	"testing"
)

// brief sends 300 records, however slow the machine.
const brief = "count: 300\nwarmup: 0s\nrepeats: 1\n"

func checkAllArrived(t *testing.T, results *Results, series int) {
	t.Helper()
	got := results.r.Scenarios[0].Series
	if len(got) != series {
		t.Errorf("got %d series, want %d", len(got), series)
	}
	for _, s := range got {
		o := s.Runs[0]
		if o.Receive.Records != int64(300*o.Spec.Groups) || o.Dropped != 0 || o.Spec.ZeroMQ() != (o.HandshakeMS > 0) {
			t.Errorf("%s %s: received %d, dropped %d, handshake %v ms", s.Point, s.System, o.Receive.Records, o.Dropped, o.HandshakeMS)
		}
	}
}

func TestEchoPatternsUnderEachMechanism(t *testing.T) {
	t.Parallel()
	results, err := runFile(t.Context(), t, Config{}, brief+`mechanism: [null, PLAIN, curve]
systems:
  pair: {agent: zmtp, pattern: pair, size: 70KiB}
  req-rep: {agent: zmtp, pattern: req-rep, producers: 3}
  push-pull: {agent: zmtp, pattern: push-pull, producers: 2, consumers: 2}
  pub-sub: {agent: zmtp, pattern: pub-sub, producers: 2, groups: 3}`)
	if err != nil {
		t.Fatal(err)
	}
	checkAllArrived(t, results, 12)
}

func TestDropsAtTheHighWaterMarkAreALossRateAndNoFault(t *testing.T) {
	t.Parallel()
	results, err := runFile(t.Context(), t, Config{}, "pattern: pub-sub\nhwm: 1\nsize: 16\ncount: 20000\nwarmup: 0s\nrepeats: 1\nsystems: zmtp")
	if err != nil {
		t.Fatal(err)
	}
	var table strings.Builder
	err = results.Write(&table, Table)
	o := results.r.Scenarios[0].Series[0].Runs[0]
	if o.Dropped == 0 || o.Dropped+o.Receive.Records != 20_000 || err != nil || !strings.Contains(table.String(), "loss %") {
		t.Errorf("dropped %d and received %d: %v\n%s", o.Dropped, o.Receive.Records, err, &table)
	}
}

// One cluster serves all, since building and starting it is most of the time.
func TestPatternsOnRealProcesses(t *testing.T) {
	t.Parallel()
	results, err := runFile(t.Context(), t, Config{}, brief+`systems:
  ingest: {agent: raftwood, pattern: ingest, mechanism: plain}
  sub: {agent: raftwood, pattern: push-log-sub, mechanism: curve, groups: 2}
  sdk: {agent: raftwood, client: sdk, partitions: 2}
  queue: {agent: raftwood, pattern: queue, consumers: 3, partitions: 2}
  failover: {agent: raftwood, pattern: failover, rate: 500, duration: 600ms}
  http: {agent: raftwood, client: http, partitions: 2, keys: 5, batch: 20KiB}
  websocket: {agent: raftwood, client: websocket, pattern: fan-out, groups: 4, consumers: 2, partitions: 3}`)
	if err != nil {
		t.Fatal(err)
	}
	checkAllArrived(t, results, 7)
	if results.r.Scenarios[0].Series[4].Runs[0].OutageMS == 0 {
		t.Error("the failover had no outage")
	}
}

func TestMissingToolchainIsSkipped(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	results, err := runFile(t.Context(), t, Config{}, "pattern: pair\nsystems: [libzmq, pyzmq, jeromq]")
	if err != nil {
		t.Fatal(err)
	}
	for _, format := range []Format{Table, HTML, JSON} {
		var out strings.Builder
		err := results.Write(&out, format)
		for _, want := range []string{"libzmq: cc is not installed", "apt-get install gcc libzmq3-dev", "python3-venv", "maven"} {
			if err != nil || strings.Count(out.String(), want) != 1 {
				t.Errorf("%s: want %q once, got %v\n%s", format, want, err, &out)
			}
		}
	}
}

func TestLoadsThatDoNotFitAPatternAreRefused(t *testing.T) {
	t.Parallel()
	for args, want := range map[[3]string]string{
		{"pair", "producers", "2"}:     "producers must be 1",
		{"pub-sub", "consumers", "2"}:  "counted by groups",
		{"req-rep", "groups", "2"}:     "groups must be 1",
		{"ingest", "partitions", "2"}:  "partitions must be 1",
		{"queue", "groups", "2"}:       "groups must be 1",
		{"produce", "systems", "zmtp"}: "an echo server runs req-rep",
	} {
		s := NewScenario("test")
		if s.Set("pattern", args[0]) != nil || s.Set(args[1], args[2]) != nil {
			t.Fatal("cannot set", args)
		}
		if _, err := Run(t.Context(), Config{Scenarios: []*Scenario{s}, Dir: t.TempDir()}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %s", args, err, want)
		}
	}
}
