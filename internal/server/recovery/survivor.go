package recovery

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/replication"
)

// The calls that the broker which runs a recovery makes to each survivor, itself included.
var (
	viewCall   = rpc.JSON[[]int32, brokerView]("recovery.witness")
	statesCall = rpc.JSON[statesRequest, map[replication.GroupID]replication.ReplicaState]("recovery.remnants")
	imageCall  = rpc.JSON[struct{}, json.RawMessage]("recovery.image")
	straysCall = rpc.JSON[straysRequest, []string]("recovery.strays")
	fenceCall  = rpc.JSON[[]int32, struct{}]("recovery.fence")
	syncCall   = rpc.JSON[struct{}, struct{}]("recovery.sync")
	forceCall  = rpc.JSON[[]replication.ForceRequest, struct{}]("recovery.force")
)

// forcedAtOnce is how many replicas a broker forces together, so that they share syncs.
const forcedAtOnce = 32

// brokerView is what a survivor knows of the brokers.
type brokerView struct {
	Members replication.Members `json:"members"`
	// Running lists those that were named as lost, and that answer it.
	Running []int32 `json:"running"`
}

type statesRequest struct {
	Groups   []replication.GroupID `json:"groups"`
	FromDisk bool                  `json:"fromDisk"`
}

type straysRequest struct {
	Known    []replication.GroupID `json:"known"` // ascending
	SetAside bool                  `json:"setAside"`
}

func (r *Recoverer) serve() {
	h := r.host
	viewCall.Handle(h, func(ctx context.Context, lost []int32) (brokerView, error) {
		return brokerView{Running: h.Answering(ctx, lost), Members: h.Members()}, nil
	})
	statesCall.Handle(h, func(_ context.Context, req statesRequest) (map[replication.GroupID]replication.ReplicaState, error) {
		return h.ReplicaStates(req.Groups, req.FromDisk)
	})
	imageCall.Handle(h, func(context.Context, struct{}) (json.RawMessage, error) { return r.controller.ExportLog() })
	straysCall.Handle(h, func(_ context.Context, req straysRequest) ([]string, error) {
		return h.Strays(func(id replication.GroupID) bool { _, known := slices.BinarySearch(req.Known, id); return known }, req.SetAside)
	})
	fenceCall.Handle(h, func(_ context.Context, lost []int32) (struct{}, error) { return struct{}{}, h.Fence(lost) })
	syncCall.Handle(h, func(ctx context.Context, _ struct{}) (struct{}, error) { return struct{}{}, r.controller.Sync(ctx) })
	forceCall.Handle(h, func(ctx context.Context, all []replication.ForceRequest) (struct{}, error) {
		return struct{}{}, r.force(ctx, all)
	})
}

func (r *Recoverer) force(ctx context.Context, all []replication.ForceRequest) error {
	var forcing errgroup.Group
	forcing.SetLimit(forcedAtOnce)
	for _, f := range all {
		forcing.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return r.host.Force(f)
		})
	}
	return forcing.Wait()
}

// ask calls the brokers all at once, and fails unless each of them answers.
func ask[Request, Reply any](ctx context.Context, h *replication.Host, brokers []int32, call rpc.Method[Request, Reply], request func(broker int32) Request) (map[int32]Reply, error) {
	var (
		mu    sync.Mutex
		calls errgroup.Group
	)
	replies := map[int32]Reply{}
	for _, broker := range brokers {
		calls.Go(func() error {
			reply, err := call.Call(ctx, h, broker, request(broker))
			if err != nil {
				return fmt.Errorf("broker %d: %w", broker, err)
			}
			mu.Lock()
			defer mu.Unlock()
			replies[broker] = reply
			return nil
		})
	}
	return replies, calls.Wait()
}

// same makes ask send one request to all the brokers.
func same[Request any](request Request) func(int32) Request {
	return func(int32) Request { return request }
}
