package adminapi

import (
	"context"

	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// registerInspection adds the requests with which tools survey a cluster.
func (b Backend) registerInspection(m *wire.Mux) {
	wire.Handle(m, 0, 5, b.describeLogDirs)
	wire.Handle(m, 0, 0, b.describeTopicPartitions)
	wire.Handle(m, 0, 1, b.listConfigResources)
	wire.Handle(m, 0, 2, b.electLeaders)
	wire.Handle(m, 0, 1, describeClientQuotas)
}

// describeClientQuotas lists none, since no client is throttled.
func describeClientQuotas(context.Context, wire.Client, *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeClientQuotasResponse()
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{} // null stands for an error
	return resp
}
