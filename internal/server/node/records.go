package node

import (
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/api/dataapi"
	"github.com/raftwood/raftwood/internal/server/api/txnapi"
)

func (n *Node) serveRecords(mux *wire.Mux) {
	n.relay.Replica = n.replicas.Partition
	n.relay.Serve()
	n.relay.ServeRecovery(n.coordinator.AbortMarkers, n.logger)
	dataapi.Register(mux, dataapi.Backend{
		Partition: n.replicas.Partition, TopicName: n.topicName, Leader: n.leaderOf, Transactions: n.relay, Traffic: n.meter,
		Racks: &dataapi.Racks{Host: n.host, Controller: n.controller}, Tiered: n.replicas.Tiered,
	})
	txnapi.Register(mux, txnapi.Backend{
		Coordinator: n.relay.Coordinator, NextProducerID: n.controller.NextProducerID, FeatureLevel: n.host.FeatureLevel,
		Partition: n.writablePartition, Offsets: n.offsetsPartition, Abort: n.relay.Abort, Logger: n.logger,
	})
	mux.Feature("transaction.version", 2)
	mux.Feature("group.version", 1)
}

func (n *Node) topicName(id [16]byte) (string, bool) {
	return catalog{n.controller.Image()}.TopicName(id)
}

func (n *Node) leaderOf(topic string, index int32) (dataapi.Leader, bool) {
	img := n.controller.Image()
	t, ok := img.Topic(topic)
	if !ok || index < 0 || int(index) >= len(t.Partitions) {
		return dataapi.Leader{}, false
	}
	leader, ok := n.host.Leader(t.Partitions[index].Group)
	b, _ := img.Broker(leader.Node)
	return dataapi.Leader{Broker: b, Epoch: int32(leader.Term)}, ok && b.Host != ""
}
