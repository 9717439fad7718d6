package controller

import (
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// plant commits a change without the planner, as an earlier release could have.
func (s *sim) plant(t *testing.T, c change) {
	t.Helper()
	cmd, _ := request{ID: t.Name(), Operations: []Operation{create("unused", 1, 1)}}.answer(s.image(), s.alive)
	cmd.Changes = []change{c}
	if err := s.commit(encode(cmd)); err != nil {
		t.Fatal(err)
	}
}

func TestAValueThatIsNotHonouredIsRefusedUnlessStored(t *testing.T) {
	for name, test := range map[string]struct {
		value, fallback string
		group           bool
	}{
		"unclean.leader.election.enable": {"true", "false", false},
		"consumer.session.timeout.ms":    {"90000", "45000", true},
		"share.session.timeout.ms":       {"10000", "45000", true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSim(1)
			s.must(t, create("a", 1, 1))
			refused, other := topic.Edit{Name: name, Value: test.value}, topic.Edit{Name: "segment.ms", Value: "5"}
			old := change{Kind: configureTopic, Topic: "a", Overrides: topic.Overrides{name: test.value}}
			alter := func(reset bool, edits ...topic.Edit) Operation {
				return Operation{Configure: &Configure{Topic: "a", Reset: reset, Edits: edits}}
			}
			stored := func() topic.Overrides { a, _ := s.image().Topic("a"); return a.Overrides }
			fresh := create("b", 1, 1)
			fresh.Create.Settings = []topic.Edit{refused}
			if test.group {
				other.Name, old.Kind, old.Topic, old.Group = queuemsg.Backoff, configureGroup, "", "a"
				alter = func(reset bool, edits ...topic.Edit) Operation {
					return Operation{ConfigureGroup: &ConfigureGroup{Group: "a", Reset: reset, Edits: edits}}
				}
				stored = func() topic.Overrides { return s.image().GroupOverrides("a") }
				fresh = Operation{ConfigureGroup: &ConfigureGroup{Group: "b", Edits: []topic.Edit{refused}}}
			}
			expectRefusal := func(op Operation) {
				t.Helper()
				if err := s.do(op); !errors.Is(err, kerr.InvalidConfig) || !strings.Contains(err.Error(), name+" can only be "+test.fallback) {
					t.Errorf("got %v", err)
				}
			}
			expectRefusal(alter(false, other, refused))
			if len(stored()) > 0 {
				t.Errorf("a refused request stored %v", stored())
			}
			s.must(t, alter(false, topic.Edit{Name: name, Value: test.fallback}))

			s.plant(t, old)
			expectRefusal(fresh)
			s.must(t, alter(false, other))
			s.must(t, alter(true, other, refused))
			if want := (topic.Overrides{name: test.value, other.Name: other.Value}); !maps.Equal(stored(), want) {
				t.Errorf("stored %v, want %v", stored(), want)
			}
			s.must(t, alter(false, topic.Edit{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete}))
			expectRefusal(alter(true, refused))
		})
	}
}

func TestALimitOnDecompressedRecordsNeedsLevel2(t *testing.T) {
	const name = "max.decompressed.message.bytes"
	s := newSim(1)
	s.must(t, create("a", 1, 1), set("a", name, "2147483639"))
	if err := s.do(set("a", name, "1000")); !errors.Is(err, kerr.UnsupportedVersion) || !strings.Contains(err.Error(), "finish upgrading") {
		t.Errorf("at level 1: %v", err)
	}
	s.plant(t, change{Kind: raiseLevel, Level: formats.Level2})
	s.must(t, set("a", name, "1000"))
}
