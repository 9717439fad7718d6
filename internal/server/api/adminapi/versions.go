package adminapi

import (
	"context"
	"sync"

	"github.com/raftwood/raftwood/internal/base/release"
	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/replication"
)

var versionCall = rpc.JSON[rpc.None, string]("admin.version")

// ServeVersion tells the other brokers which release this one runs.
func ServeVersion(host *replication.Host) {
	versionCall.Handle(host, func(context.Context, rpc.None) (string, error) { return release.Version(), nil })
}

// askVersions fills in the versions of the brokers that answer in time. A broker of feature level 1 never does.
func (b Backend) askVersions(ctx context.Context, brokers []clustermsg.Broker) {
	ctx, cancel := context.WithTimeout(ctx, progressTimeout)
	defer cancel()
	var calls sync.WaitGroup
	for i, broker := range brokers {
		if broker.Up {
			calls.Go(func() { brokers[i].Version, _ = versionCall.Call(ctx, b.Host, broker.ID, rpc.None{}) })
		}
	}
	calls.Wait()
}
