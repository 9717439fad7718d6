package s3

import (
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/storage/objects"
)

// OpenImpatient is Open with three attempts and short pauses.
func OpenImpatient(cfg Config, stallTimeout time.Duration) (objects.Store, error) {
	return open(cfg, pace{attempts: 3, backoff: notify.Backoff{Min: time.Millisecond, Max: time.Millisecond}, stallTimeout: stallTimeout})
}
