package brokertest

import (
	"testing"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/objectstest"
)

// StartWithStore is StartWith for brokers that share an object store, which the test can make fail.
func StartWithStore(t testing.TB, cfg broker.ClusterConfig) (*broker.Cluster, *objectstest.Store) {
	t.Helper()
	store := objectstest.New(t)
	cfg.ObjectStore.Location = store.Location(t)
	return StartWith(t, cfg), store
}
