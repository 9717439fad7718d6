package topic

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// MaxValueBytes is the length of the longest value of a setting.
const MaxValueBytes = 4096

// Overrides holds the settings that were given for a topic, a group or the cluster, by name.
// Edited makes them, so every value is valid and canonical. They are never changed.
type Overrides map[string]string

// Value returns the value that s has for the topic.
func (o Overrides) Value(s Setting) (value string, overridden bool) {
	if value, ok := o[s.Name]; ok {
		return value, true
	}
	return s.Default, false
}

// Settings returns the settings that o gives over the built-in defaults. See Defaults.Settings
// for those of a topic in a cluster.
func (o Overrides) Settings() Settings {
	var settings Settings
	for _, s := range Table {
		if s.HasEffect() {
			value, _ := o.Value(s)
			s.set(&settings, value)
		}
	}
	settings.resolveTiering()
	return settings
}

// Edit is a change to one setting. The zero Op sets it.
type Edit struct {
	Name  string                        `json:"name"`
	Op    kmsg.IncrementalAlterConfigOp `json:"op,omitempty"`
	Value string                        `json:"value,omitempty"`
}

// CheckEdits finds the faults that do not depend on a topic's other settings.
func CheckEdits(edits []Edit) error {
	_, err := Overrides{}.each("topic", Table, edits)
	return err
}

// Edited returns o with all of the edits made, or an error for the client.
func (o Overrides) Edited(edits []Edit) (Overrides, error) {
	edited, err := o.each("topic", Table, edits)
	if err != nil {
		return nil, err
	}
	if s := edited.Settings(); s.MinCompactionLag > s.MaxCompactionLag {
		return nil, kafkaerr.New(kerr.InvalidConfig, "min.compaction.lag.ms cannot be above max.compaction.lag.ms")
	}
	return edited, nil
}

func (o Overrides) each(kind string, table []Setting, edits []Edit) (Overrides, error) {
	edited := Overrides{}
	maps.Copy(edited, o)
	for i, edit := range edits {
		if slices.ContainsFunc(edits[:i], func(e Edit) bool { return e.Name == edit.Name }) {
			return nil, kafkaerr.New(kerr.InvalidRequest, "setting %s is given twice", edit.Name)
		}
		s, known := find(table, edit.Name)
		if !known {
			return nil, kafkaerr.New(kerr.InvalidConfig, "unknown %s setting %.100q", kind, edit.Name)
		}
		if err := edited.edit(s, edit); err != nil {
			return nil, err
		}
	}
	return edited, nil
}

func find(table []Setting, name string) (Setting, bool) {
	if i := slices.IndexFunc(table, func(s Setting) bool { return s.Name == name }); i >= 0 {
		return table[i], true
	}
	return Setting{}, false
}

func (o Overrides) edit(s Setting, edit Edit) error {
	if edit.Op == kmsg.IncrementalAlterConfigOpDelete {
		delete(o, s.Name)
		return nil
	}
	value, err := s.check(edit.Value)
	if err != nil {
		return err
	}
	current, _ := o.Value(s)
	switch {
	case edit.Op == kmsg.IncrementalAlterConfigOpSet:
	case edit.Op != kmsg.IncrementalAlterConfigOpAppend && edit.Op != kmsg.IncrementalAlterConfigOpSubtract:
		return kafkaerr.New(kerr.InvalidRequest, "unknown operation %d on %s", edit.Op, s.Name)
	case s.Values.Type != kmsg.ConfigTypeList:
		return kafkaerr.New(kerr.InvalidConfig, "%s is not a list, so it can only be set or deleted", s.Name)
	case edit.Op == kmsg.IncrementalAlterConfigOpAppend:
		value = strings.Join(append(splitList(current), without(value, current)...), ",")
	default:
		value = strings.Join(without(current, value), ",")
	}
	o[s.Name], err = s.check(value)
	return err
}

func (s Setting) check(value string) (string, error) {
	if len(value) > MaxValueBytes {
		return "", kafkaerr.New(kerr.InvalidConfig, "the value of %s is over the limit of %d bytes", s.Name, MaxValueBytes)
	}
	if s.Values.parse != nil {
		parsed, err := s.Values.parse(value)
		if err != nil {
			return "", kafkaerr.New(kerr.InvalidConfig, "%s: %v", s.Name, err)
		}
		return parsed, nil
	}
	canonical, ok := s.Values.canonical(strings.TrimSpace(value))
	if !ok {
		return "", kafkaerr.New(kerr.InvalidConfig, "%s must be %s, not %.100q", s.Name, s.Values.Text, value)
	}
	return canonical, nil
}

// without returns the items of list that are not in other.
func without(list, other string) []string {
	unwanted := splitList(other)
	return slices.DeleteFunc(splitList(list), func(item string) bool { return slices.Contains(unwanted, item) })
}
