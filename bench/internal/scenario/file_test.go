package scenario

import (
	"reflect"
	"strings"
	"testing"
)

const sample = `size: [100, 1KiB]
rate: [10, 20]
set: {retention.ms: 5}
goals: send-mb-s ours / kafka >= 2
systems:
  ours: {agent: raftwood, acks: 1, set: {write.caching: true}}
  kafka:
`

func points(t *testing.T, text string) []Point {
	t.Helper()
	s, err := Parse("test", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	points, err := s.Points()
	if err != nil {
		t.Fatal(err)
	}
	return points
}

func TestListsSweepAndSystemsOverride(t *testing.T) {
	all := points(t, sample)
	if len(all) != 4 || all[2].Label != "size=1KiB rate=10" {
		t.Fatalf("got %+v", all)
	}
	ours, kafka := all[2].Specs[0], all[2].Specs[1]
	if ours.Size != 1024 || ours.Rate != 10 || ours.Acks != "1" || len(ours.Settings) != 2 || kafka.Acks != "all" || len(kafka.Settings) != 1 {
		t.Errorf("got %+v and %+v", ours, kafka)
	}
	saved := "\ufeff" + strings.NewReplacer("\n", "\r\n\r\n", "size", "Size", "kafka", "Kafka").Replace(sample)
	if !reflect.DeepEqual(points(t, saved), all) {
		t.Error("a BOM, CRLF, empty lines or capitals change the scenario")
	}
}

func TestBaselineTwinsTheSystemsThatAreBuilt(t *testing.T) {
	s, err := Parse("test", strings.NewReader(sample+"  raftwood:\n  raftwood-1: {agent: raftwood}\n  old: {agent: raftwood, program: older}"))
	if err != nil {
		t.Fatal(err)
	}
	if added, err := s.AddBaseline("released"); !added || err != nil {
		t.Fatal(added, err)
	}
	var twins []string
	for _, twin := range s.Systems[5:] {
		twins = append(twins, twin.Name+":"+twin.Program+":"+twin.values["acks"])
	}
	if got := strings.Join(twins, " "); got != "baseline-ours:released:1 baseline:released: baseline-1:released:" {
		t.Errorf("got %s", got)
	}
	if _, err := s.AddBaseline("again"); err == nil {
		t.Error("two systems have one name")
	}
}

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "empty",
		"size: 100\nsizes: 5":                  `line 2: there is no key "sizes"`,
		"size:\n  - 100\n  - big":              "line 3: size must be",
		"size: 1.024":                          "line 1: size must be",
		"rate: [20,000]":                       "line 1: rate must be",
		"acks: 1\nAcks: 0":                     `line 2: "acks" is given twice`,
		"\nduration: 5":                        "line 2: duration must be a time",
		"```yaml":                              "line 1: a Markdown fence",
		"@size: 1":                             "line 1: yaml",
		"set:\n\tretention.ms: 5":              "line 2: it is indented with a tab",
		"acks: 1\nsize:\u00a0100\nrate: 5":     "line 2: it has a no-break space",
		"size: []":                             "line 1: size has no value",
		"size:":                                "line 1: expected one value",
		"partitions: 2\nconsumers: 3":          "line 2: consumers must be at most",
		"pattern: ingest\nkeys: 3":             "line 2: keys do not apply",
		"pattern: pair\nsync-cost: 1ms":        "line 2: sync-cost does not apply",
		"systems:\n  kafka:\n  pulsar:":        "line 3: pulsar needs a command",
		"systems:\n  kafka:\n    size: [1, 2]": "line 3: expected one value",
		"goals:\n  - speed a / b >= 1":         `line 2: there is no metric "speed"`,
		"goals:\n  - send-mb-s a / b >= 1":     `line 2: the goal names "a"`,
		"size: 100\n---\nsize: 200":            "line 2: a file holds one scenario",
		"size: 100\n  rate: 5":                 "line 2",
		strings.Repeat("#", maxFileBytes+1):    "over",
	} {
		if _, err := Parse("test", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}
