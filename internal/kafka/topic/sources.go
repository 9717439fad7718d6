package topic

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// From feature level 2, a group's overrides hold each source's value of a setting under its
// SourceKey, and the one in force under the setting's name. A value that has only the name was
// stored at level 1.

// SourceKey returns the key of one source's value.
func SourceKey(source queuemsg.Source, name string) string { return string(source) + "." + name }

// From returns the value that a source has given to a group's setting.
func (o Overrides) From(source queuemsg.Source, name string) (value string, given bool) {
	if inForce, _ := o.Source(name); source == inForce {
		return o[name], true
	}
	value, given = o[SourceKey(source, name)]
	return value, given
}

// Source returns whose value of a group's setting is in force. It is false for the default.
func (o Overrides) Source(name string) (queuemsg.Source, bool) {
	for _, source := range queuemsg.Sources {
		if _, given := o[SourceKey(source, name)]; given {
			return source, true
		}
	}
	if _, given := o[name]; given {
		return queuemsg.Initial, true
	}
	return "", false
}

// EditedSources is EditedGroup for edits whose names may have a source. Deleting a plain name
// removes the operator's value, or else an initial value that is in force. reset first removes all
// values but the workers'.
func (o Overrides) EditedSources(edits []Edit, reset bool) (Overrides, error) {
	edited := Overrides{}
	maps.Copy(edited, o)
	for _, s := range GroupTable {
		if value, given := o.From(queuemsg.Initial, s.Name); given {
			edited[SourceKey(queuemsg.Initial, s.Name)] = value
		}
		if reset {
			delete(edited, SourceKey(queuemsg.Operator, s.Name))
			delete(edited, SourceKey(queuemsg.Initial, s.Name))
		}
	}
	for i, edit := range edits {
		if slices.ContainsFunc(edits[:i], func(e Edit) bool { return e.Name == edit.Name }) {
			return nil, kafkaerr.New(kerr.InvalidRequest, "setting %s is given twice", edit.Name)
		}
		source, name := queuemsg.SplitName(edit.Name)
		if inForce, _ := o.Source(name); source == queuemsg.Operator && inForce == queuemsg.Initial && edit.Op == kmsg.IncrementalAlterConfigOpDelete {
			source = inForce
		}
		one := Overrides{} // a list is appended to as it is in force
		if value, set := o[name]; set {
			one[name] = value
		}
		edit.Name = name
		one, err := one.each("group", GroupTable, []Edit{edit})
		if err != nil {
			return nil, err
		}
		delete(edited, SourceKey(source, name))
		if value, set := one[name]; set {
			edited[SourceKey(source, name)] = value
		}
	}
	for _, s := range GroupTable {
		delete(edited, s.Name)
		if source, given := edited.Source(s.Name); given {
			edited[s.Name] = edited[SourceKey(source, s.Name)]
		}
	}
	return edited, nil
}
