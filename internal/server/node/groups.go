package node

import (
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/api/groupapi"
)

// startGroups comes before any replica is opened.
func (n *Node) startGroups() {
	n.coordinator = group.NewCoordinator(group.Config{
		Shards: controller.GroupsPartitions, TopicID: n.topicID, Logger: n.logger,
		LedElsewhere:    n.ledElsewhere(controller.GroupsTopic),
		MetadataVersion: func() uint64 { return n.controller.Image().Index() },
		Catalog:         func() managed.Catalog { return catalog{n.controller.Image()} },
		Settings:        func() topic.ClusterSettings { return n.controller.Image().Settings() },
		Ranks:           func(queue string) bool { return n.controller.Image().GroupOverrides(queue)[queuemsg.Priority] != "" },
		SyncMetadata:    n.controller.Sync, Now: n.host.Now, Restoring: n.restoring,
	})
	n.machines[controller.GroupsTopic] = n.coordinator.Machine
	n.onClose(func() error { n.coordinator.Close(); return nil })
}

func (n *Node) serveGroups(mux *wire.Mux) {
	groupapi.Register(mux, groupapi.Backend{
		BeginQueue:       n.queues.Begin,
		SubscribeQueue:   n.queues.Subscribe,
		Coordinator:      n.coordinator,
		Locate:           n.locate,
		TransactionShard: n.relay.Coordinator.Shard,
		ConfirmOffsets:   n.confirmOffsets,
	})
}

// catalog shows groups the topics of an image.
type catalog struct{ image *controller.Image }

func (c catalog) Version() uint64 { return c.image.Index() }

func (c catalog) Topic(name string) (assign.Topic, bool) {
	t, exists := c.image.Topic(name)
	if !exists {
		return assign.Topic{}, false
	}
	return assign.Topic{Name: t.Name, ID: t.ID, Partitions: int32(len(t.Partitions))}, true
}

func (c catalog) TopicName(id [16]byte) (string, bool) {
	t, exists := c.image.TopicByID(id)
	if !exists {
		return "", false
	}
	return t.Name, true
}

// Names leaves out the staging topics, whose records are not due. It lists the
// coordinators' topics as Kafka does, and they look empty to whoever is assigned them.
func (c catalog) Names() (names []string) {
	for _, t := range c.image.Topics() {
		if _, staging := delaymsg.Target(t.Name); !staging {
			names = append(names, t.Name)
		}
	}
	return names
}
