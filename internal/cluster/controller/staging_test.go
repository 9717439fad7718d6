package controller

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

func TestAStagingTopicFollowsItsTarget(t *testing.T) {
	s := newSim(5)
	s.must(t, create("a", 4, 2), create("__delay.a", -1, -1), grow("a", 7), set("a", "max.message.bytes", "500"))
	s.must(t, set("a", "retention.ms", "1"), set("a", "write.caching", "true"), set("a", "delay.ms", "5"))
	target, _ := s.image().Topic("a")
	staging, _ := s.image().Topic("__delay.a")
	if len(staging.Partitions) != 7 {
		t.Fatalf("it has %d partitions", len(staging.Partitions))
	}
	for i, p := range staging.Partitions {
		if fed := target.Partitions[i]; !reflect.DeepEqual(p.Replicas, fed.Replicas) || p.Group <= fed.Group {
			t.Errorf("%+v feeds %+v", p, fed)
		}
	}
	if want := (topic.Overrides{"max.message.bytes": "500", "retention.ms": "-1", "segment.bytes": "67108864"}); !reflect.DeepEqual(staging.Overrides, want) {
		t.Errorf("its settings are %v", staging.Overrides)
	}
	s.must(t, remove("a"))
	if _, exists := s.image().Topic("__delay.a"); exists {
		t.Error("it outlived its target")
	}
}

func TestRefusedChangesToStagingTopics(t *testing.T) {
	s, long := newSim(1), strings.Repeat("n", topic.MaxNameBytes)
	s.must(t, create("a", 1, 1), create("__delay.a", -1, -1), create(long, 1, 1), create("wide", MaxPartitionsPerTopic, 1))
	for name, c := range map[string]struct {
		op   Operation
		want error
	}{
		"no target":         {create("__delay.b", -1, -1), kerr.UnknownTopicOrPartition},
		"its own size":      {create("__delay.wide", 2, 1), kerr.InvalidRequest},
		"staged twice":      {create("__delay.__delay.a", -1, -1), kerr.InvalidTopicException},
		"internal target":   {create("__delay."+GroupsTopic, -1, -1), kerr.InvalidTopicException},
		"long name":         {create("__delay."+long, -1, -1), kerr.InvalidTopicException},
		"grown alone":       {grow("__delay.a", 2), kerr.InvalidTopicException},
		"configured alone":  {set("__delay.a", "retention.ms", "1"), kerr.InvalidTopicException},
		"deleted alone":     {remove("__delay.a"), kerr.InvalidTopicException},
		"no room to create": {create("__delay.wide", -1, -1), kerr.PolicyViolation},
		"no room for both":  {grow("a", 3000), kerr.PolicyViolation},
	} {
		if err := s.do(c.op); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

// A snapshot of the first release keeps no trace of growth, so only growth at level 2 may count.
func TestIDPartitionsAreFixedFromLevel2(t *testing.T) {
	s := newSim(3)
	s.image().level = 0
	s.must(t, create("a", 2, 1), create("__delay.a", -1, -1))
	s.must(t, grow("a", 3))
	if _, err := s.image().IDPartitions("__delay.a"); !errors.Is(err, kerr.UnsupportedVersion) {
		t.Errorf("at level 1: %v", err)
	}
	s.image().level = formats.Level2
	for _, op := range []Operation{set("a", "retention.ms", "1"), grow("a", 5), grow("a", 8)} {
		s.must(t, op)
		if count, err := s.image().IDPartitions("__delay.a"); count != 3 || err != nil {
			t.Errorf("ids have %d partitions: %v", count, err)
		}
	}
}
