package broker

import (
	"time"

	"github.com/raftwood/raftwood/partition/remote"
)

// Tiering tunes a broker's use of its ObjectStore. The zero value has the defaults.
type Tiering struct {
	// CacheBytes is the memory for records read from the store, 8 MiB or more. The default is a
	// sixteenth of the process's memory, up to 128 MiB.
	CacheBytes int64
	// UploadAfter is how long a partition's records wait for an object to fill before they are
	// uploaded anyway. The default is a minute. A shorter time makes more and smaller objects.
	UploadAfter time.Duration
}

func (t Tiering) config() remote.Config {
	return remote.Config{CacheBytes: t.CacheBytes, UploadAfter: t.UploadAfter}
}
