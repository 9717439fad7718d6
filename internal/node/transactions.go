package node

import (
	"github.com/raftwood/raftwood/internal/api/dataapi"
	"github.com/raftwood/raftwood/internal/wire"
)

// transactions is the node's share of the transactional ids.
type transactions struct{}

// startTransactions comes before any replica is opened.
func (n *Node) startTransactions() { n.transactions = transactions{} }

func (n *Node) serveRecords(mux *wire.Mux) {
	dataapi.Register(mux, dataapi.Backend{Partition: n.replicas.Partition, NextProducerID: n.controller.NextProducerID})
}
