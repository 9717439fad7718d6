package adminapi

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// progressTimeout is how long a layout waits to hear how far the copies are.
const progressTimeout = 500 * time.Millisecond

func (b Backend) layout(ctx context.Context, _ wire.Client, _ *clustermsg.LayoutRequest) kmsg.Response {
	return b.describeLayout(ctx, b.caughtUp(ctx))
}

func (b Backend) decommission(ctx context.Context, _ wire.Client, req *clustermsg.DecommissionRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	err := kafkaerr.New(kerr.InvalidRequest, "the request names no broker")
	if req.Broker != nil {
		op := controller.Operation{Decommission: &controller.Decommission{Broker: *req.Broker, Cancel: req.Cancel}}
		err = b.Controller.Submit(ctx, []controller.Operation{op}, controller.Options{})[0]
	}
	if err != nil {
		return &clustermsg.Response{ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err)}
	}
	return b.describeLayout(ctx, true)
}

func (b Backend) describeLayout(ctx context.Context, current bool) *clustermsg.Response {
	img := b.Controller.Known()
	quorum := img.Quorum()
	layout := clustermsg.Layout{Current: current, Leader: -1, Removed: img.Removed(), Recovering: img.Recovering(), Balancing: img.Balancing() || quorum.Moving()}
	if leader, ok := b.Host.Leader(quorum.Group); ok {
		layout.Leader = leader.Node
	}
	held, leads := map[int32]int{}, map[int32]int{}
	var begun, waiting []move
	for _, t := range img.Topics() {
		layout.Topics++
		if t.Restoring && t.Provenance != nil { // a staging topic goes with its target
			layout.Restoring++
		}
		layout.Partitions += len(t.Partitions)
		for i, p := range t.Partitions {
			if leader, ok := b.Host.Leader(p.Group); !ok || !b.Host.Alive(leader.Node) {
				layout.Leaderless++
			} else if leads[leader.Node]++; p.UnderReplicated(leader.InSync) {
				layout.UnderReplicated++
			}
			for _, id := range slices.Concat(p.Replicas, p.AddingReplicas) {
				held[id]++
			}
			if len(p.AddingReplicas) > 0 {
				begun = append(begun, move{t.Name, int32(i), p})
			} else if p.Moving() {
				waiting = append(waiting, move{t.Name, int32(i), p})
			}
		}
	}
	for _, broker := range img.Brokers() {
		layout.Brokers = append(layout.Brokers, clustermsg.Broker{
			ID: broker.ID, Rack: broker.Rack, Raft: broker.Raft, Up: b.Host.Alive(broker.ID),
			Voter: slices.Contains(quorum.Replicas, broker.ID), Draining: broker.Draining,
			Leads: leads[broker.ID], Replicas: held[broker.ID], Listeners: broker.Listeners.Names(),
		})
	}
	b.askVersions(ctx, layout.Brokers)
	layout.Moving = len(begun) + len(waiting)
	layout.Moves = b.describeMoves(ctx, append(begun, waiting...)[:min(layout.Moving, clustermsg.MaxListed)])
	layout.Diverged = b.describeDiverged(ctx)
	layout.Tiering = b.describeTiering(ctx, img)
	return &clustermsg.Response{Layout: layout}
}

func (b Backend) describeDiverged(ctx context.Context) []clustermsg.Diverged {
	ctx, cancel := context.WithTimeout(ctx, progressTimeout)
	defer cancel()
	live := b.Controller.LiveBrokers()
	described := make([][]clustermsg.Diverged, len(live))
	var calls sync.WaitGroup
	for i, broker := range live {
		calls.Go(func() {
			all, _ := b.Host.DivergedOn(ctx, broker.ID) // its own log and metrics tell of them too
			for _, d := range all[:min(len(all), clustermsg.MaxListed)] {
				described[i] = append(described[i], clustermsg.Diverged{Broker: broker.ID, Partition: d.Name, From: d.From, To: d.To, Folder: d.Folder})
			}
		})
	}
	calls.Wait()
	return slices.Concat(described...)
}

type move struct {
	topic string
	index int32
	controller.Partition
}

func (b Backend) describeMoves(ctx context.Context, moves []move) []clustermsg.Move {
	ctx, cancel := context.WithTimeout(ctx, progressTimeout)
	defer cancel()
	described := make([]clustermsg.Move, len(moves))
	var calls sync.WaitGroup
	for i, m := range moves {
		out := &described[i]
		*out = clustermsg.Move{Topic: m.topic, Partition: m.index, From: m.Replicas, To: m.Target}
		calls.Go(func() {
			progress, err := b.Host.Progress(ctx, m.Group)
			if err != nil {
				return
			}
			out.Bytes, out.Copied = progress.Bytes, progress.Bytes
			for _, id := range m.Adding() {
				lacking, begun := progress.Lacking[id]
				if !begun {
					lacking = progress.Bytes
				}
				out.Copied = max(0, min(out.Copied, progress.Bytes-lacking))
			}
		})
	}
	calls.Wait()
	return described
}
