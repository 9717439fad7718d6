package formats

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafkaerr"
)

// Level is a cluster's feature level. Two releases share each Raft group during
// an upgrade, so nobody writes an entry, field or call of a level until every
// broker supports it. A cluster's level never goes down.
type Level int16

const (
	// Level1 is that of the first release, which reports no level.
	Level1 Level = 1
	// Level2 is the first that brokers report.
	Level2 Level = 2

	// NewestLevel is the highest that this build supports.
	NewestLevel = Level2
)

// Require returns nil if a cluster at level l may use a feature, and otherwise
// an UNSUPPORTED_VERSION that tells the user what to do.
func (l Level) Require(needed Level, feature string) error {
	if l >= needed {
		return nil
	}
	return kafkaerr.New(kerr.UnsupportedVersion, "%s needs feature level %d, and the cluster is at %d: finish upgrading all brokers", feature, needed, l)
}
