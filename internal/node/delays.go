package node

import (
	"github.com/raftwood/raftwood/internal/api/delayapi"
	"github.com/raftwood/raftwood/internal/wire"
)

func (n *Node) serveDelays(mux *wire.Mux) {
	delayapi.Register(mux, delayapi.Backend{Queue: n.replicas.Queue, TopicID: n.topicID})
}
