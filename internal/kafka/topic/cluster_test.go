package topic

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// clusterEdits sets each NAME=VALUE, and deletes each NAME.
func clusterEdits(changes string) (edits []Edit) {
	for change := range strings.FieldsSeq(changes) {
		edit := Edit{Name: change, Op: kmsg.IncrementalAlterConfigOpDelete}
		if name, value, set := strings.Cut(change, "="); set {
			edit = Edit{Name: name, Value: value}
		}
		edits = append(edits, edit)
	}
	return edits
}

func mustEditCluster(t *testing.T, changes string) Overrides {
	t.Helper()
	o, err := Overrides{}.EditedCluster(clusterEdits(changes))
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func TestEveryTopicSettingHasAClusterDefault(t *testing.T) {
	var edits []Edit
	for _, s := range AllClusterSettings {
		edits = append(edits, Edit{Name: s.Name, Value: s.Default})
	}
	all, err := Overrides{}.EditedCluster(edits) // which refuses a name that occurs twice
	if defaults := all.Defaults(); err != nil || len(defaults) != len(Table) || defaults.Check(nil) != nil {
		t.Errorf("%d of %d settings have a default: %v", len(defaults), len(Table), err)
	}
	for name := range brokerNames {
		if _, known := find(Table, name); !known {
			t.Errorf("%s is no topic setting", name)
		}
	}
}

func TestClusterEdits(t *testing.T) {
	for changes, want := range map[string]string{
		"log.retention.hours=2":                      "map[log.retention.ms:7200000]",
		"log.retention.minutes=2 log.roll.hours=1":   "map[log.retention.ms:120000 log.roll.ms:3600000]",
		"log.retention.hours=-1":                     "map[log.retention.ms:-1]",
		"log.retention.hours":                        "map[]",
		"auto.create.topics.enable=False":            "map[auto.create.topics.enable:false log.retention.ms:5]",
		"log.retention.hours=1.5":                    "log.retention.hours must be",
		"log.retention.hours=1 log.retention.ms=1":   "log.retention.ms is given twice",
		"retention.ms=1":                             "is called log.retention.ms",
		"num.io.threads=8":                           "unknown cluster setting",
		"num.partitions=0":                           "must be 1 to 5000",
		"leader.replication.throttled.rate=50":       "must be 1000000 or more",
		"group.initial.rebalance.delay.ms=999999999": "must be 0 to 60000",
	} {
		edited, err := Overrides{"log.retention.ms": "5"}.EditedCluster(clusterEdits(changes))
		if got := fmt.Sprint(edited, err); !strings.Contains(got, want) || (err == nil) != strings.HasPrefix(want, "map") {
			t.Errorf("%s gave %s, want %s", changes, got, want)
		}
	}
}

func TestClusterSettings(t *testing.T) {
	want := ClusterSettings{AutoCreate: true, Partitions: 3, InitialRebalanceDelay: 500 * time.Millisecond, MaxTransactionTimeout: time.Hour}
	for _, changes := range []string{"", "offsets.retention.minutes=2147483647", "offsets.retention.minutes=999999999"} {
		if got := mustEditCluster(t, changes).ClusterSettings(); got != want {
			t.Errorf("%q gives %+v", changes, got)
		}
	}
}

func TestATopicIsEditedOverTheDefaults(t *testing.T) {
	defaults := Defaults{"cleanup.policy": "compact", "retention.ms": "1", "segment.ms": "2"}
	got, err := defaults.Edited(Overrides{"retention.ms": "7"}, []Edit{
		{Name: "cleanup.policy", Op: kmsg.IncrementalAlterConfigOpAppend, Value: "delete"},
		{Name: "retention.ms", Op: kmsg.IncrementalAlterConfigOpDelete},
	})
	if want := (Overrides{"cleanup.policy": "compact,delete"}); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestKeepLess(t *testing.T) {
	for _, c := range []struct {
		from, to string
		want     bool
	}{
		{"", "log.retention.hours=1", true},
		{"", "log.retention.hours=1000 log.segment.bytes=4096 write.caching=true delay.ms=5", false},
		{"", "log.retention.ms=-1", false},
		{"log.retention.ms=-1", "", true},
		{"", "log.retention.bytes=1000000000000", true},
		{"log.retention.bytes=5", "log.retention.bytes=6", false},
		{"", "log.cleanup.policy=compact", true},
		{"log.cleanup.policy=compact", "", true},
		{"log.cleanup.policy=compact,delete", "", false},
		{"log.cleaner.min.compaction.lag.ms=5", "", true},
		{"", "log.cleaner.delete.retention.ms=5", true},
		{"delay.ms=5", "", true},
	} {
		if got := mustEditCluster(t, c.to).Defaults().KeepLess(mustEditCluster(t, c.from).Defaults()); got != c.want {
			t.Errorf("from %q to %q: %v", c.from, c.to, got)
		}
	}
}
