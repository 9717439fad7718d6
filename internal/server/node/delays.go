package node

import (
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/api/delayapi"
)

func (n *Node) serveDelays(mux *wire.Mux) {
	delayapi.Register(mux, delayapi.Backend{Queue: n.replicas.Queue, TopicID: n.topicID, IDPartitions: n.idPartitions})
}

func (n *Node) idPartitions(staging string) (int32, error) {
	return n.controller.Image().IDPartitions(staging)
}
