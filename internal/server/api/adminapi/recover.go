package adminapi

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// RegisterWaiting adds what an operator needs of a broker that waits for the controller. self
// has the addresses that clients are told.
func RegisterWaiting(m *wire.Mux, b Backend, self controller.Broker) {
	wire.Handle(m, 0, 0, b.layout)
	wire.Handle(m, 0, 0, b.recover)
	wire.Handle(m, 0, 12, func(_ context.Context, c wire.Client, _ *kmsg.MetadataRequest) kmsg.Response {
		resp := kmsg.NewPtrMetadataResponse()
		resp.ClusterID, resp.ControllerID = new(b.Host.ClusterID()), self.ID
		others := slices.DeleteFunc(b.Controller.LiveBrokers(), func(other controller.Broker) bool { return other.ID == self.ID })
		for _, broker := range controller.On(c.Listener, append(others, self)) {
			resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: broker.ID, Host: broker.Host, Port: broker.Port, Rack: broker.RackOrNull()})
		}
		return resp
	})
}

func (b Backend) recover(ctx context.Context, c wire.Client, req *clustermsg.RecoverRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, clustermsg.RecoverTimeout)
	defer cancel()
	resp := new(clustermsg.Response)
	var err error
	switch {
	case len(req.Lost) > controller.MaxBrokers:
		err = kafkaerr.New(kerr.InvalidRequest, "the request names %d brokers, and a cluster has at most %d", len(req.Lost), controller.MaxBrokers)
	case req.DryRun:
		resp.Plan, err = b.Recoverer.Plan(ctx, req.Lost, c.Listener)
	default:
		err = b.Recoverer.Recover(ctx, req.Lost)
	}
	if _, coded := errors.AsType[*kerr.Error](err); err != nil && !coded {
		err = kafkaerr.New(kerr.BrokerNotAvailable, "%v", err)
	}
	resp.ErrorCode, resp.ErrorMessage = kafkaerr.Code(err), kafkaerr.Message(err)
	return resp
}
