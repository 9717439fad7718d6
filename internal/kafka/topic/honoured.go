package topic

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// only narrows a setting's values to its default, since any other would promise something that
// the brokers do not do. The others still pass the setting's own check: the first release stored them.
func only(fallback string, v Values) Values {
	v.Text, v.fixed = fallback, true
	return v
}

// fromLevel2 marks the values of a setting that brokers of the first release would ignore.
func fromLevel2(v Values) Values {
	v.level = formats.Level2
	return v
}

// CheckHonoured refuses a value in o that a cluster at this feature level cannot honour. One that
// was stored before passes, so that a tool can send it back with a change of other settings.
func (o Overrides) CheckHonoured(stored Overrides, level formats.Level) error {
	for _, s := range slices.Concat(Table, GroupTable) {
		value, _ := o.Value(s)
		if old, _ := stored.Value(s); value == s.Default || value == old {
			continue
		}
		if s.Values.fixed {
			return kafkaerr.New(kerr.InvalidConfig, "%s can only be %s, not %s. %s", s.Name, s.Default, value, s.Doc)
		}
		if err := kafkaerr.RequireLevel(level, s.Values.level, s.Name); err != nil {
			return err
		}
	}
	return nil
}
