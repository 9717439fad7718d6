package recovery

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/replication"
)

// The calls that the broker which runs a recovery makes to each survivor, itself included.
const (
	witnessService  = "recovery.witness"
	remnantsService = "recovery.remnants"
	imageService    = "recovery.image"
	straysService   = "recovery.strays"
	fenceService    = "recovery.fence"
	syncService     = "recovery.sync"
	forceService    = "recovery.force"
)

// forcedAtOnce is how many replicas a broker forces together, so that they share syncs.
const forcedAtOnce = 32

// witness is what a survivor knows of the brokers.
type witness struct {
	Members replication.Members `json:"members"`
	// Running lists those that were named as lost, and that answer it.
	Running []int32 `json:"running"`
}

type remnantsRequest struct {
	Groups   []replication.GroupID `json:"groups"`
	FromDisk bool                  `json:"fromDisk"`
}

type straysRequest struct {
	Known    []replication.GroupID `json:"known"` // ascending
	SetAside bool                  `json:"setAside"`
}

func (r *Recoverer) serve() {
	h := r.host
	handle(h, witnessService, func(ctx context.Context, lost []int32) (witness, error) {
		return witness{Running: h.Answering(ctx, lost), Members: h.Members()}, nil
	})
	handle(h, remnantsService, func(_ context.Context, req remnantsRequest) (map[replication.GroupID]replication.ReplicaState, error) {
		return h.ReplicaStates(req.Groups, req.FromDisk)
	})
	handle(h, imageService, func(context.Context, struct{}) (json.RawMessage, error) { return r.controller.ExportLog() })
	handle(h, straysService, func(_ context.Context, req straysRequest) ([]string, error) {
		return h.Strays(func(id replication.GroupID) bool { _, known := slices.BinarySearch(req.Known, id); return known }, req.SetAside)
	})
	handle(h, fenceService, func(_ context.Context, lost []int32) (struct{}, error) { return struct{}{}, h.Fence(lost) })
	handle(h, syncService, func(ctx context.Context, _ struct{}) (struct{}, error) { return struct{}{}, r.controller.Sync(ctx) })
	handle(h, forceService, func(ctx context.Context, all []replication.ForceRequest) (struct{}, error) {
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

func handle[Request, Reply any](h *replication.Host, service string, fn func(context.Context, Request) (Reply, error)) {
	h.Handle(service, func(ctx context.Context, _ int32, data []byte) ([]byte, error) {
		var req Request
		if err := json.Unmarshal(data, &req); err != nil {
			return nil, err
		}
		reply, err := fn(ctx, req)
		if err != nil {
			return nil, err
		}
		return json.Marshal(reply)
	})
}

// ask calls the brokers all at once, and fails unless each of them answers.
func ask[Reply any](ctx context.Context, h *replication.Host, brokers []int32, service string, request func(broker int32) any) (map[int32]Reply, error) {
	var (
		mu    sync.Mutex
		calls errgroup.Group
	)
	replies := map[int32]Reply{}
	for _, broker := range brokers {
		calls.Go(func() error {
			var reply Reply
			data, err := json.Marshal(request(broker))
			if err == nil {
				data, err = h.Call(ctx, broker, service, data)
			}
			if err == nil {
				err = json.Unmarshal(data, &reply)
			}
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

// same is a request that is one for all brokers.
func same(request any) func(int32) any { return func(int32) any { return request } }
