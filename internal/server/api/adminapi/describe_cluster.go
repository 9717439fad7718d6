package adminapi

import (
	"context"
	"slices"

	"github.com/raftwood/raftwood/internal/cluster/controller"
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
	live := b.Controller.LiveBrokers()
	resp.ClusterID, resp.ControllerID = b.Host.ClusterID(), controllerID(live)
	brokers := live
	if req.IncludeFencedBrokers {
		brokers = b.registeredBrokers()
	}
	for _, broker := range brokers {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{
			NodeID: broker.ID, Host: broker.Host, Port: broker.Port, Rack: broker.RackOrNull(),
			IsFenced: !slices.ContainsFunc(live, func(up controller.Broker) bool { return up.ID == broker.ID }),
		})
	}
	return resp
}
