package node

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/api/groupapi"
	"github.com/raftwood/raftwood/internal/batch"
	"github.com/raftwood/raftwood/internal/controller"
	"github.com/raftwood/raftwood/internal/group"
	"github.com/raftwood/raftwood/internal/kafkaerr"
	"github.com/raftwood/raftwood/internal/wire"
)

// groups is the node's share of the consumer groups.
type groups struct{ coordinator *group.Coordinator }

// startGroups comes before any replica is opened.
func (n *Node) startGroups() {
	n.coordinator = group.NewCoordinator(group.Config{
		Shards: controller.GroupsPartitions, TopicID: n.topicID, Logger: n.logger,
		MetadataVersion: func() uint64 { return n.controller.Image().Index() },
	})
	n.machines[controller.GroupsTopic] = n.coordinator.Machine
	n.onClose(func() error { n.coordinator.Close(); return nil })
}

var errNoTransactions = kafkaerr.New(kerr.TransactionalIDAuthorizationFailed, "this broker does not support transactions")

func (n *Node) serveGroups(mux *wire.Mux) {
	groupapi.Register(mux, groupapi.Backend{
		Coordinator:       n.coordinator,
		Locate:            func(shard int32) (int32, string, int32, bool) { return n.locate(controller.GroupsTopic, shard) },
		LocateTransaction: func(string) (int32, string, int32, error) { return -1, "", -1, errNoTransactions },
		ConfirmOffsets:    func(context.Context, string, int64, int16, int32, bool) (int64, error) { return 0, errNoTransactions },
	})
}

// endOffsets returns once a marker has committed in a shard that this broker leads.
func (n *Node) endOffsets(ctx context.Context, shard int32, m batch.Marker) error {
	return n.coordinator.EndTransaction(ctx, shard, m)
}
