package topic

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Defaults holds the defaults that were set for the cluster, by the name of the topic setting.
// A topic has them wherever it has no override. They are never changed.
type Defaults map[string]string

// Defaults picks the defaults of topic settings out of the cluster's settings.
func (o Overrides) Defaults() Defaults {
	defaults := Defaults{}
	for _, s := range Table {
		if value, set := o[s.ClusterName()]; set {
			defaults[s.Name] = value
		}
	}
	return defaults
}

// ForStaging returns the defaults of a staging topic: only those settings that it takes from its
// target. Any other could delete or hold back its pending records.
func (d Defaults) ForStaging() Defaults {
	staging := Defaults(Overrides(d).ForStaging())
	maps.DeleteFunc(staging, func(name, value string) bool { return d[name] != value })
	return staging
}

// under returns the values of a topic that has the overrides o.
func (d Defaults) under(o Overrides) Overrides {
	values := Overrides{}
	maps.Copy(values, d)
	maps.Copy(values, o)
	return values
}

// Settings returns the settings for the partitions of a topic that has the overrides o.
func (d Defaults) Settings(o Overrides) Settings {
	inherits := func(name string) bool {
		_, set := d[name]
		_, overridden := o[name]
		return set && !overridden
	}
	s := d.under(o).Settings()
	s.DefaultSize, s.DefaultPolicy = inherits("retention.bytes"), inherits("cleanup.policy")
	return s
}

// Check fails if a topic with the overrides o would have settings that contradict each other.
func (d Defaults) Check(o Overrides) error {
	_, err := d.under(o).Edited(nil)
	return err
}

// Edited is Overrides.Edited for a topic that has these defaults. The result is checked together
// with them, and a list that is appended to starts from its default.
func (d Defaults) Edited(o Overrides, edits []Edit) (Overrides, error) {
	values, err := d.under(o).each("topic", Table, edits)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(values, func(name, _ string) bool {
		_, overridden := o[name]
		return !overridden && !slices.ContainsFunc(edits, func(e Edit) bool {
			return e.Name == name && e.Op != kmsg.IncrementalAlterConfigOpDelete
		})
	})
	if err := d.Check(values); err != nil {
		return nil, err
	}
	return values, nil
}

// KeepLess reports whether changing the defaults from old to d can make a topic delete records
// that it would have kept, whatever its overrides.
func (d Defaults) KeepLess(old Defaults) bool {
	was, is := old.Settings(nil), d.Settings(nil)
	tighter := func(was, is int64) bool { return is >= 0 && (was < 0 || is < was) }
	return is.Delete && !was.Delete || is.Compact && !was.Compact || was.Tiering.Enabled && !is.Tiering.Enabled ||
		tighter(int64(was.Retention), int64(is.Retention)) || tighter(was.RetentionBytes, is.RetentionBytes) ||
		is.DeleteRetention < was.DeleteRetention || is.MinCompactionLag < was.MinCompactionLag ||
		is.Delay < was.Delay // retention counts from the end of the delay
}
