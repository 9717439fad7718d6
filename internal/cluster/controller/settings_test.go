package controller

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

func newSimAtLevel2(t *testing.T) *sim {
	s := newSim(3)
	if err := s.commit(encode(command{Version: formatVersion, Changes: []change{{Kind: raiseLevel, Level: formats.Level2}}})); err != nil {
		t.Fatal(err)
	}
	return s
}

func setForCluster(pairs ...string) Operation {
	op := new(ConfigureCluster)
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		op.Edits = append(op.Edits, topic.Edit{Name: name, Value: value})
	}
	return Operation{ConfigureCluster: op}
}

func settingsOf(img *Image) map[string]topic.Settings {
	all := map[string]topic.Settings{}
	for _, t := range img.Topics() {
		all[t.Name] = t.Settings(0)
	}
	return all
}

func TestDefaultsReachOnlyUsersTopics(t *testing.T) {
	s := newSimAtLevel2(t)
	s.must(t, create("plain", 1, 3), create("__delay.plain", -1, -1), create("own", 1, 3), set("own", "retention.ms", "5"))
	published := s.image()
	before := settingsOf(published)
	s.must(t, setForCluster("log.retention.ms=1", "log.retention.bytes=1", "log.cleanup.policy=compact", "delay.ms=9", "write.caching=true",
		"compression.type=gzip", "log.message.timestamp.type=LogAppendTime", "log.message.timestamp.before.max.ms=0", "log.roll.ms=1",
		"message.max.bytes=100", "min.insync.replicas=3"), create("later", 1, 3))
	if !reflect.DeepEqual(settingsOf(published), before) {
		t.Error("a published image changed")
	}

	after := settingsOf(s.image())
	if plain := after["plain"]; plain.Retention != time.Millisecond || !plain.Compact || !plain.WriteCaching || after["later"] != plain {
		t.Errorf("an older topic has %+v, and a newer one %+v", plain, after["later"])
	}
	if own := after["own"]; own.Retention != 5*time.Millisecond || !own.Compact {
		t.Errorf("a topic with a retention of its own has %+v", own)
	}
	staging := before["__delay.plain"]
	staging.MaxBatchBytes, staging.MinInSync = 100, 3
	for name, want := range map[string]topic.Settings{
		"__delay.plain": staging, GroupsTopic: before[GroupsTopic], TransactionsTopic: before[TransactionsTopic], QueuesTopic: before[QueuesTopic],
	} {
		if after[name] != want {
			t.Errorf("%s has\n%+v, want\n%+v", name, after[name], want)
		}
	}

	restored := newSim(3)
	if err := restored.Restore(s.Freeze()()); err != nil {
		t.Fatal(err)
	}
	if got := settingsOf(restored.image()); !reflect.DeepEqual(got, after) || !bytes.Equal(restored.Freeze()(), s.Freeze()()) {
		t.Errorf("a snapshot gives %+v", got)
	}
	s.must(t, Operation{ConfigureCluster: &ConfigureCluster{Reset: true}}, remove("later"))
	if got := settingsOf(s.image()); !reflect.DeepEqual(got, before) {
		t.Errorf("a reset gives %+v", got)
	}
}

func TestSettingsAreCheckedTogetherWithTheDefaults(t *testing.T) {
	s := newSimAtLevel2(t)
	refused := func(op Operation, why string) {
		t.Helper()
		if err := s.do(op); !errors.Is(err, kerr.InvalidConfig) || !strings.Contains(err.Error(), why) {
			t.Errorf("got %v, want a refusal about %s", err, why)
		}
	}
	s.must(t, create("a", 1, 1), set("a", "max.compaction.lag.ms", "100"))
	refused(setForCluster("log.cleaner.min.compaction.lag.ms=200"), `topic "a"`)
	refused(setForCluster("log.cleaner.min.compaction.lag.ms=50", "log.cleaner.max.compaction.lag.ms=40"), "compaction.lag")
	s.must(t, setForCluster("log.cleaner.min.compaction.lag.ms=50", "log.cleaner.max.compaction.lag.ms=60"))
	refused(set("a", "max.compaction.lag.ms", "49"), "compaction.lag")
	b := create("b", 1, 1)
	b.Create.Settings = []topic.Edit{{Name: "min.compaction.lag.ms", Value: "61"}}
	refused(b, "compaction.lag")
}

// The first release would stop at the command, and could not read the snapshot.
func TestNoClusterSettingIsStoredAtLevel1(t *testing.T) {
	s := newSim(3)
	if err := s.do(setForCluster("num.partitions=1")); err == nil || !strings.Contains(err.Error(), "finish upgrading all brokers") {
		t.Errorf("got %v", err)
	}
	if snapshot := s.Freeze()(); len(s.log) > 0 || bytes.Contains(snapshot, []byte("settings")) {
		t.Errorf("%d commands led to %s", len(s.log), snapshot)
	}
}
