package kafkaerr

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
)

// RequireLevel returns nil if a cluster at a feature level may use a feature, and otherwise
// an UNSUPPORTED_VERSION that tells the user what to do.
func RequireLevel(level, needed formats.Level, feature string) error {
	if level >= needed {
		return nil
	}
	return New(kerr.UnsupportedVersion, "%s needs feature level %d, and the cluster is at %d: finish upgrading all brokers", feature, needed, level)
}
