package node

import (
	"github.com/raftwood/raftwood/delayq"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/api/delayapi"
)

func (n *Node) serveDelays(mux *wire.Mux) {
	delayapi.Register(mux, delayapi.Backend{Queue: n.replicas.Queue, TopicID: n.topicID, IDPartitions: n.idPartitions})
}

func (n *Node) idPartitions(staging string) (int32, error) {
	img := n.controller.Image()
	t, ok := img.Topic(staging)
	if !ok {
		return 0, controller.UnknownTopic(staging)
	}
	return t.OriginalPartitions(), delayq.RequireNames(img.FeatureLevel())
}
