package topic

import (
	"strconv"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// stagingSegmentBytes is small, since disk is freed by rewriting whole segments.
const stagingSegmentBytes = 64 << 20

// ForStaging returns the settings of the staging topic of a topic that has o.
func (o Overrides) ForStaging() Overrides {
	staging := Overrides{
		"retention.ms":  "-1",
		"segment.bytes": strconv.FormatInt(min(o.Settings().SegmentBytes, stagingSegmentBytes), 10),
	}
	for _, name := range []string{queuemsg.JobHeaders, "max.decompressed.message.bytes", "max.message.bytes", "min.insync.replicas"} {
		if value, ok := o[name]; ok {
			staging[name] = value
		}
	}
	return staging
}
