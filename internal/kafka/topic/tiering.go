package topic

import (
	"cmp"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

const (
	// RemoteStorage is the setting that turns tiered storage on.
	RemoteStorage = "remote.storage.enable"

	copyDisable     = "remote.log.copy.disable"
	deleteOnDisable = "remote.log.delete.on.disable"

	// likeTotal is the value of a local retention that stands for the topic's whole retention.
	likeTotal = -2
)

// Tiering says how a topic uses the object store. For a topic that does not, only Discard may be set.
type Tiering struct {
	Enabled      bool
	CopyDisabled bool // nothing more is uploaded, and what is in the store stays readable
	// Discard says that tiering was turned off, and so that what is in the store is to be given up. No
	// setting gives it: the controller does, since it knows the topic's past.
	Discard bool
	// These limit what a replica keeps of the records that are uploaded. They are negative for no
	// limit, and never above the topic's whole retention, which they equal under CopyDisabled.
	LocalRetention      time.Duration
	LocalRetentionBytes int64
}

// resolveTiering finishes s.Tiering once every setting is stored.
func (s *Settings) resolveTiering() {
	t := &s.Tiering
	switch {
	case !t.Enabled:
		*t = Tiering{}
	case t.CopyDisabled:
		t.LocalRetention, t.LocalRetentionBytes = s.Retention, s.RetentionBytes
	default:
		t.LocalRetention, t.LocalRetentionBytes = within(t.LocalRetention, s.Retention), within(t.LocalRetentionBytes, s.RetentionBytes)
	}
}

// within returns the local limit under a total one. A negative local limit is either -2, or -1
// where the total is unlimited or the cluster's default must yield to it.
func within[N ~int64](local, total N) N {
	if local < 0 || total >= 0 && total < local {
		return total
	}
	return local
}

// CheckTiered fails if a topic with the overrides o cannot be tiered. A local retention that is only
// the cluster's default passes, since it yields to a topic's lower retention.
func (d Defaults) CheckTiered(o Overrides) error {
	s := d.Settings(o)
	if s.Compact {
		return kafkaerr.New(kerr.InvalidConfig,
			"a topic cannot have both %s=true and cleanup.policy=compact: objects in the store are never rewritten, so old values and tombstones would stay", RemoteStorage)
	}
	return cmp.Or(o.checkLocal("retention.ms", d.under(o)), o.checkLocal("retention.bytes", d.under(o)))
}

// checkLocal checks o's local limit against the total one, which has that name in values.
func (o Overrides) checkLocal(name string, values Overrides) error {
	value, set := o["local."+name]
	local, total := number(value), max(number(values.valueOf(name)), -1)
	switch {
	case !set || local == likeTotal || local == total:
		return nil
	case values.valueOf(copyDisable) == "true":
		return kafkaerr.New(kerr.InvalidConfig, "with %s=true, new records stay on the disks, so local.%s must be -2 or equal to %s, which is %d", copyDisable, name, name, total)
	case total >= 0 && (local < 0 || local > total):
		return kafkaerr.New(kerr.InvalidConfig, "local.%s of %d keeps more than %s of %d, which limits the disks and the object store together", name, local, name, total)
	}
	return nil
}

// CheckUntiered fails unless o, the new overrides of a topic that was tiered, agree to the loss of
// what is in the store.
func (d Defaults) CheckUntiered(o Overrides) error {
	if d.under(o).valueOf(deleteOnDisable) == "true" {
		return nil
	}
	return kafkaerr.New(kerr.InvalidConfig,
		"turning %s off deletes the records that only the object store has: set %s=true as well to do that, or keep it on and set %s=true to stop uploading",
		RemoteStorage, deleteOnDisable, copyDisable)
}

// valueOf returns the value of the topic setting of that name.
func (o Overrides) valueOf(name string) string {
	s, _ := find(Table, name)
	value, _ := o.Value(s)
	return value
}
