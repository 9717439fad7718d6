package controller

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

const tierOn, tierOff = "remote.storage.enable=true", "remote.storage.enable=false"

// tierSim submits operations as a broker that may have an object store.
type tierSim struct {
	*sim
	*testing.T
	hasStore bool
}

func newTierSim(t *testing.T) *tierSim {
	s := &tierSim{newSim(1), t, true}
	s.must(t, create("a", 1, 1))
	s.plant(t, change{Kind: raiseLevel, Level: formats.Level2})
	return s
}

// tierEdits reads NAME=VALUE, or NAME for a deletion.
func tierEdits(settings ...string) (edits []topic.Edit) {
	for _, setting := range settings {
		edit := topic.Edit{Name: setting, Op: kmsg.IncrementalAlterConfigOpDelete}
		if name, value, ok := strings.Cut(setting, "="); ok {
			edit = topic.Edit{Name: name, Value: value}
		}
		edits = append(edits, edit)
	}
	return edits
}

func alterA(settings ...string) Operation {
	return Operation{Configure: &Configure{Topic: "a", Edits: tierEdits(settings...)}}
}

func replaceA(settings ...string) Operation {
	return Operation{Configure: &Configure{Topic: "a", Reset: true, Edits: tierEdits(settings...)}}
}

func createB(settings ...string) Operation {
	op := create("b", 1, 1)
	op.Create.Settings = tierEdits(settings...)
	return op
}

func alterDefaults(settings ...string) Operation {
	return Operation{ConfigureCluster: &ConfigureCluster{Edits: tierEdits(settings...)}}
}

// expect checks that op is refused with a message that has reason, or passes if that is empty. Asking
// only to validate it must give the same.
func (s *tierSim) expect(reason string, op Operation) {
	s.Helper()
	for _, validateOnly := range []bool{true, false} {
		req := request{ID: time.Now().String(), Operations: []Operation{op}, HasStore: s.hasStore, ValidateOnly: validateOnly}
		cmd, rep := req.answer(s.image(), s.alive)
		var err error
		if len(rep.Refusals) > 0 {
			err = rep.Refusals[0].err()
		} else if !validateOnly {
			err = s.commit(encode(cmd))
		}
		refused := errors.Is(err, kerr.InvalidConfig) || errors.Is(err, kerr.UnsupportedVersion)
		if reason == "" && err != nil || reason != "" && (!refused || !strings.Contains(err.Error(), reason)) {
			s.Fatalf("%s: got %v, want %q", encode(op), err, reason)
		}
	}
}

func (s *tierSim) expectTiering(want topic.Tiering) {
	s.Helper()
	m := newMachine(nil)
	m.published.Store(&publication{newImage(), make(chan struct{})})
	if err := m.Restore(s.image().snapshot()); err != nil {
		s.Fatal(err)
	}
	for _, img := range []*Image{s.image(), m.applied} {
		if a, _ := img.Topic("a"); a.Settings(0).Tiering != want {
			s.Fatalf("got %+v, want %+v", a.Settings(0).Tiering, want)
		}
	}
}

const week = 7 * 24 * time.Hour

func TestTieringNeedsAStoreAndLevel2(t *testing.T) {
	s := &tierSim{newSim(1), t, true}
	s.must(t, create("a", 1, 1))
	s.expect("finish upgrading", alterA(tierOn))
	s.expect("finish upgrading", createB(tierOn))
	s.plant(t, change{Kind: raiseLevel, Level: formats.Level2})

	s.hasStore = false
	for _, op := range []Operation{alterA(tierOn), replaceA(tierOn), createB(tierOn)} {
		s.expect("needs an object store", op)
	}
	s.expect("", alterA(tierOff, "local.retention.ms=1"))
	s.expectTiering(topic.Tiering{})

	s.hasStore = true
	s.expect("set it on each topic", alterDefaults(tierOn))
	s.expect("", alterA(tierOn))
	s.hasStore = false // as for a broker that was started without the flag
	s.expect("", alterA(tierOn, "local.retention.bytes=5"))
	s.expectTiering(topic.Tiering{Enabled: true, LocalRetention: time.Millisecond, LocalRetentionBytes: 5})
}

func TestACompactedTopicIsNeverTiered(t *testing.T) {
	const reason = "never rewritten"
	s := newTierSim(t)
	s.expect(reason, createB(tierOn, "cleanup.policy=compact,delete"))
	s.expect("", alterA("cleanup.policy=compact"))
	s.expect(reason, alterA(tierOn))
	s.expect("", replaceA(tierOn))
	s.expect(reason, alterA("cleanup.policy=compact"))
	s.expect(`topic "a"`, alterDefaults("log.cleanup.policy=compact"))
	s.expect("", alterA("cleanup.policy=delete"))
	s.expect("", alterDefaults("log.cleanup.policy=compact"))
	s.expect(reason, alterA("cleanup.policy"))
	s.expect(reason, createB(tierOn))
}

func TestLocalRetentionStaysWithinTheWhole(t *testing.T) {
	s := newTierSim(t)
	s.expect("", alterA(tierOn))
	s.expectTiering(topic.Tiering{Enabled: true, LocalRetention: week, LocalRetentionBytes: -1})
	s.expect("keeps more than retention.ms", alterA("local.retention.ms=-1"))
	s.expect("keeps more than retention.bytes", alterA("retention.bytes=10", "local.retention.bytes=11"))
	s.expect("", alterA("local.retention.ms=7200000", "local.retention.bytes=-1"))
	s.expect("keeps more than retention.ms", alterA("retention.ms=1000"))
	s.expect(`topic "a"`, alterDefaults("log.retention.hours=1"))
	s.expect(`topic "a"`, alterDefaults("log.retention.bytes=1000"))

	// The cluster's local retention yields to a topic's lower whole one.
	s.expect("", alterDefaults("log.local.retention.ms=3600000", "log.local.retention.bytes=100"))
	s.expect("", replaceA(tierOn, "retention.ms=1000"))
	s.expectTiering(topic.Tiering{Enabled: true, LocalRetention: time.Second, LocalRetentionBytes: 100})
}

func TestTurningTieringOff(t *testing.T) {
	s := newTierSim(t)
	s.expect("", alterA(tierOn, "local.retention.ms=1"))
	for _, op := range []Operation{alterA(tierOff), alterA("remote.storage.enable"), replaceA("segment.ms=5")} {
		s.expect("remote.log.delete.on.disable=true", op)
	}
	s.expect("must be -2 or equal", alterA("remote.log.copy.disable=true"))
	s.expect("", alterA("remote.log.copy.disable=true", "local.retention.ms=-2"))
	s.expectTiering(topic.Tiering{Enabled: true, CopyDisabled: true, LocalRetention: week, LocalRetentionBytes: -1})

	s.expect("", alterA(tierOff, "remote.log.delete.on.disable=true"))
	s.expect("", replaceA()) // before a partition has heard
	s.expectTiering(topic.Tiering{Discard: true})
	s.expect("", alterA(tierOn))
	s.expectTiering(topic.Tiering{Enabled: true, LocalRetention: week, LocalRetentionBytes: -1})
}

func TestATrueThatHadNoEffectStaysInertUntilItIsSetAgain(t *testing.T) {
	s := &tierSim{newSim(1), t, true}
	s.must(t, create("a", 1, 1))
	s.plant(t, change{Kind: configureTopic, Topic: "a", Overrides: topic.Overrides{topic.RemoteStorage: "true", "local.retention.ms": "1"}})
	s.expect("", alterA(tierOn, "segment.ms=4")) // an old broker has described it
	s.plant(t, change{Kind: raiseLevel, Level: formats.Level2})
	for _, op := range []Operation{
		alterA("segment.ms=5"), alterA("cleanup.policy=compact"), alterDefaults("log.retention.hours=1"), replaceA(tierOn, "local.retention.ms=1"),
	} {
		s.expect("", op)
		s.expectTiering(topic.Tiering{})
		if a, _ := s.image().Topic("a"); !a.TieringInert() || a.EffectiveOverrides()[topic.RemoteStorage] != "" {
			t.Fatalf("after %s, the topic is %+v", encode(op), a)
		}
	}
	s.hasStore = false
	s.expect("needs an object store", alterA(tierOn))
	s.hasStore = true
	s.expect("", alterA(tierOn))
	s.expectTiering(topic.Tiering{Enabled: true, LocalRetention: time.Millisecond, LocalRetentionBytes: -1})
}
