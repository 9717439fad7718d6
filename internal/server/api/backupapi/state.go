package backupapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/internal/coordinator/queue"
	"github.com/raftwood/raftwood/internal/coordinator/txn"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/replication"
)

// StateBackend is the broker that answers for all of a cluster but its records. It passes each
// request on to the leaders that have that state.
type StateBackend struct {
	Host         *replication.Host
	Controller   *controller.Controller
	Groups       *group.Coordinator
	Transactions *txn.Coordinator
	Queues       *queue.Manager
	HasStore     bool // the broker has an object store
}

type stateServer struct {
	StateBackend
	sections sections
}

// RegisterState adds the handlers of package statemsg's requests to m, and starts to answer other brokers.
func RegisterState(m *wire.Mux, b StateBackend) {
	s := &stateServer{StateBackend: b}
	holdCall.Handle(b.Host, s.serveHold)
	releaseCall.Handle(b.Host, s.serveRelease)
	exportCall.Handle(b.Host, s.serveExport)
	importGroupCall.Handle(b.Host, s.serveImportGroup)
	wire.Handle(m, 0, 0, func(ctx context.Context, c wire.Client, req *statemsg.HoldRequest) kmsg.Response {
		return answerState(ctx, s, c.Rights, req.Body, s.hold)
	})
	wire.Handle(m, 0, 0, func(ctx context.Context, c wire.Client, req *statemsg.ExportRequest) kmsg.Response {
		return answerState(ctx, s, c.Rights, req.Body, s.export)
	})
	wire.Handle(m, 0, 0, func(ctx context.Context, c wire.Client, req *statemsg.ImportRequest) kmsg.Response {
		return answerState(ctx, s, c.Rights, req.Body, s.importAll)
	})
}

// answerState refuses a body with a field that it does not know, since that may be part of a backup.
func answerState[Body any](ctx context.Context, s *stateServer, rights *access.Rights, data []byte, serve func(context.Context, *access.Rights, Body) (any, error)) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, statemsg.Timeout)
	defer cancel()
	var body Body
	var answer any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&body)
	if err != nil {
		err = kafkaerr.New(kerr.InvalidRequest, "the request is unreadable: %v", err)
	} else if err = kafkaerr.RequireLevel(s.Controller.Image().FeatureLevel(), formats.Level2, "a backup or a restore"); err == nil {
		answer, err = serve(ctx, rights, body)
	}
	if err == nil {
		return &statemsg.Response{Answer: statemsg.Encode(answer)}
	}
	if _, coded := errors.AsType[*kerr.Error](err); !coded { // a call to another broker has failed
		err = kafkaerr.New(kerr.RequestTimedOut, "%v", err)
	}
	return &statemsg.Response{ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err)}
}

// stateCall returns a call between brokers whose errors keep their codes. It needs feature level 2.
func stateCall[Request, Reply any](name string) rpc.Method[Request, Reply] {
	method := rpc.JSON[Request, Reply](name)
	method.Timeout = statemsg.Timeout
	method.Envelope = func(value *Reply, status *rpc.Status) any {
		return &struct {
			Value *Reply `json:"value"`
			*rpc.Status
		}{value, status}
	}
	return method
}

// shardGroup returns the Raft group of a coordinator's shard.
func (s *stateServer) shardGroup(internalTopic string, shard int32) (replication.GroupID, error) {
	t, _ := s.Controller.Image().Topic(internalTopic)
	if shard < 0 || int(shard) >= len(t.Partitions) {
		return 0, kafkaerr.New(kerr.InvalidRequest, "%s has no shard %d", internalTopic, shard)
	}
	return t.Partitions[shard].Group, nil
}
