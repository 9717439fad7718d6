package connect

import (
	"crypto/rand"
	"sync"

	"github.com/raftwood/raftwood/internal/storage/objects"
)

var registered sync.Map // of stores, by location

// Register returns a location at which this process opens store, until release is called.
// It lets a test put its own store behind settings and flags.
func Register(store objects.Store) (location string, release func()) {
	location = "registered://" + rand.Text()
	registered.Store(location, store)
	return location, func() { registered.Delete(location) }
}
