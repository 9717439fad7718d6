package adminapi

import (
	"context"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The kinds of endpoint that a client can ask for.
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

func (b Backend) describeCluster(_ context.Context, c wire.Client, req *kmsg.DescribeClusterRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeClusterResponse()
	if req.Version >= 1 && req.EndpointType != brokerEndpoints {
		resp.ErrorCode = kerr.UnsupportedEndpointType.Code
		if req.EndpointType == controllerEndpoints {
			resp.ErrorCode = kerr.MismatchedEndpointType.Code
		}
		resp.ErrorMessage = new("the cluster has only broker endpoints")
		return resp
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = c.Rights.Operations(access.Cluster, access.ClusterName)
	}
	live, reached := b.liveBrokers(c.Listener)
	resp.ClusterID, resp.ControllerID = b.Host.ClusterID(), controllerID(live)
	brokers := live
	if req.IncludeFencedBrokers {
		brokers = b.registeredBrokers(c.Listener)
	}
	for _, broker := range brokers {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{
			NodeID: broker.ID, Host: broker.Host, Port: broker.Port, Rack: broker.RackOrNull(),
			IsFenced: !reached[broker.ID],
		})
	}
	return resp
}
