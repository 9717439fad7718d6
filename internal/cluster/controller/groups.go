package controller

import (
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

const (
	// MaxConfiguredGroups limits the groups that have settings.
	MaxConfiguredGroups = 20_000
	maxGroupBytes       = 1024
)

// ConfigureGroup changes a group's settings, whether or not the group exists.
type ConfigureGroup struct {
	Group string           `json:"group"`
	Reset bool             `json:"reset,omitempty"` // edit the defaults, not the present settings
	Edits []topic.Edit     `json:"edits,omitempty"`
	By    *access.Identity `json:"by,omitempty"` // who sent it; nil if ACLs do not apply to them
}

// GroupOverrides returns the settings that were given for a group.
func (img *Image) GroupOverrides(group string) topic.Overrides { return img.groups[group] }

// ConfiguredGroups returns the groups that have settings, in order.
func (img *Image) ConfiguredGroups() []string { return slices.Sorted(maps.Keys(img.groups)) }

// CheckGroupName refuses a name under which no settings can be kept.
func CheckGroupName(group string) error {
	if group == "" || len(group) > maxGroupBytes || !utf8.ValidString(group) {
		return kafkaerr.New(kerr.InvalidRequest, "a group with settings needs a name of 1 to %d bytes of UTF-8", maxGroupBytes)
	}
	return nil
}

func (op *ConfigureGroup) check() error {
	if err := CheckGroupName(op.Group); err != nil {
		return err
	}
	_, err := topic.Overrides{}.EditedSources(op.Edits, false)
	return err
}

// checkLevel refuses the name of a source's value while the cluster has one value for all.
func (op *ConfigureGroup) checkLevel(level formats.Level) error {
	for _, e := range op.Edits {
		if source, _ := queuemsg.SplitName(e.Name); source != queuemsg.Operator {
			return kafkaerr.RequireLevel(level, formats.Level2, fmt.Sprintf("setting %.100q", e.Name))
		}
	}
	return nil
}

func (op *ConfigureGroup) apply(stored topic.Overrides, level formats.Level) (topic.Overrides, error) {
	if level >= formats.Level2 {
		edited, err := stored.EditedSources(op.Edits, op.Reset)
		if err == nil {
			op.noteSponsors(stored, edited)
		}
		return edited, err
	}
	if op.Reset {
		stored = nil
	}
	edited, err := stored.EditedGroup(op.Edits)
	op.noteSponsor(edited, queuemsg.DeadLetters, queuemsg.DeadLetters, sponsorKey)
	return edited, err
}

func (p *planner) configureGroup(op *ConfigureGroup) (change, error) {
	stored, known := p.draft.groups[op.Group]
	overrides, err := op.apply(stored, p.draft.FeatureLevel())
	if !known && len(overrides) > 0 && len(p.draft.groups) >= MaxConfiguredGroups {
		err = kafkaerr.New(kerr.PolicyViolation, "%d groups have settings, which is the limit", MaxConfiguredGroups)
	}
	return change{Kind: configureGroup, Group: op.Group, Overrides: overrides}, err
}

func (img *Image) setGroup(group string, overrides topic.Overrides) {
	if img.groups[group] = overrides; len(overrides) == 0 {
		delete(img.groups, group)
	}
}
