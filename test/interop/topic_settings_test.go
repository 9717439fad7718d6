//go:build interop

package interop

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// TestTopicSettingsAreKafkas compares our topic settings with LogConfig in Kafka's own jar.
func TestTopicSettingsAreKafkas(t *testing.T) {
	t.Parallel()
	// The ends of every range that either has, and every word.
	candidates := append(strings.Fields(`-9223372036854775808 -131072 -2 -1 0 0.5 1 4 9 17 22 1024 1048576 67108864 2147483639 2147483647
		9223372036854775807 true false compact delete compact,delete producer uncompressed gzip snappy lz4 zstd CreateTime LogAppendTime * 0:1,1:2`), "")
	printed, err := startLauncher(t).call("", "TopicSettings", candidates...)
	must(t, err)
	var kafka map[string]struct {
		Type, Fallback string
		Accepted       []string
	}
	if err := json.Unmarshal([]byte(printed.Stdout), &kafka); err != nil {
		t.Fatal(err, printed.Stderr)
	}

	var onlyOurs []string
	for _, s := range topic.Table {
		if theirs, known := kafka[s.Name]; !known {
			onlyOurs = append(onlyOurs, s.Name)
		} else if theirs.Type != s.Values.Type.String() {
			t.Errorf("%s is a %s, and in Kafka a %s", s.Name, s.Values.Type, theirs.Type)
		}
	}
	slices.Sort(onlyOurs)
	if want := []string{ // our own, and those of Kafka 3
		"delay.headers", "delay.ms", "job.headers", "message.downconversion.enable", "message.format.version", "message.timestamp.difference.max.ms", "write.caching",
	}; !slices.Equal(onlyOurs, want) {
		t.Errorf("Kafka lacks %v, want %v", onlyOurs, want)
	}

	// All of Kafka's defaults at once are what MirrorMaker sends with use.defaults.from=source.
	addrs := brokertest.StartWith(t, broker.ClusterConfig{Size: 1}).Addrs()
	defaults := map[string]string{}
	for name, s := range kafka {
		defaults[name] = s.Fallback
	}
	brokertest.CreateTopic(t, addrs, "mirrored", 1, defaults)

	admin := kadm.NewClient(brokertest.Client(t, addrs))
	var refused []string
	for _, name := range slices.Sorted(maps.Keys(kafka)) {
		for _, value := range kafka[name].Accepted {
			created, err := admin.ValidateCreateTopics(t.Context(), 1, 1, map[string]*string{name: &value}, "probe")
			must(t, err)
			if err := created.Error(); errors.Is(err, kerr.InvalidConfig) {
				refused = append(refused, name+"="+value)
			} else {
				must(t, err)
			}
		}
	}
	if want := []string{
		"max.message.bytes=2147483639", "max.message.bytes=2147483647", "remote.storage.enable=true", "unclean.leader.election.enable=true",
	}; !slices.Equal(refused, want) {
		t.Errorf("of the values that Kafka accepts, we refuse %v, want %v", refused, want)
	}
}

// TestClientsReadRecompressedBatches has Java and librdkafka decode what each of our encoders writes.
func TestClientsReadRecompressedBatches(t *testing.T) {
	t.Parallel()
	addrs := brokertest.StartWith(t, broker.ClusterConfig{Size: 1}).Addrs()
	names := []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"}
	for _, name := range names {
		brokertest.CreateTopic(t, addrs, name, 1, map[string]string{"compression.type": name})
	}
	r, err := startLauncher(t).call("", "Recompressed", append([]string{addrs[0]}, names...)...)
	must(t, err)
	if r.Status != 0 {
		t.Fatal(r.Stdout, r.Stderr)
	}
	for _, name := range names {
		got := strings.Fields(kcat(addrs).run(t, "", "-C", "-t", name, "-e", "-q", "-X", "check.crcs=true"))
		if len(got) != 50_000 {
			t.Fatalf("kcat read %d records of %s", len(got), name)
		}
		for i, value := range got {
			if value != fmt.Sprintf("%05d", i) {
				t.Fatalf("kcat read %q at offset %d of %s", value, i, name)
			}
		}
	}
}
