package adminapi

import "github.com/raftwood/raftwood/internal/kafka/wire"

// registerInspection adds the requests with which tools survey a cluster.
func (b Backend) registerInspection(m *wire.Mux) {
	wire.Handle(m, 0, 5, b.describeLogDirs)
	wire.Handle(m, 0, 0, b.describeTopicPartitions)
	wire.Handle(m, 0, 1, b.listConfigResources)
	wire.Handle(m, 0, 2, b.electLeaders)
}
