package adminapi

import (
	"context"
	"iter"
	"sync"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/tiermsg"
	"github.com/raftwood/raftwood/replication"
)

// brokerTiering is one broker's part of a tiermsg.Cluster.
type brokerTiering struct {
	Usage   tiermsg.Usage   `json:"usage"`
	Problem tiermsg.Problem `json:"problem"` // without a reason if there is none
}

var tieringCall = rpc.JSON[rpc.None, brokerTiering]("admin.tiering")

// ServeTiering tells the other brokers about the tiered partitions that this one leads. problem says
// why it cannot use the object store at all, which comes before any one partition's reason.
func ServeTiering(host *replication.Host, led iter.Seq2[string, tiermsg.Partition], problem func() error) {
	tieringCall.Handle(host, func(context.Context, rpc.None) (brokerTiering, error) {
		own := brokerTiering{Problem: tiermsg.Problem{Broker: host.ID()}}
		for _, p := range led {
			if own.Usage.Add(p.Usage); p.Problem != "" {
				own.Problem.Partitions++
				own.Problem.Reason = p.Problem
			}
		}
		if err := problem(); err != nil {
			own.Problem.Reason = *kafkaerr.Message(err)
		}
		return own, nil
	})
}

// describeTiering returns nil for a cluster that has nothing to do with tiered storage.
func (b Backend) describeTiering(ctx context.Context, img *controller.Image) *tiermsg.Cluster {
	all := &tiermsg.Cluster{Kept: len(img.StoreClaim().Kept) > 0}
	for _, t := range img.Topics() {
		if t.Tiered {
			all.Topics++
		} else if t.TieringInert() {
			if all.Inert++; all.Inert <= clustermsg.MaxListed {
				all.InertTopics = append(all.InertTopics, t.Name)
			}
		}
	}
	if all.Topics == 0 {
		if all.Inert == 0 && !all.Kept {
			return nil
		}
		return all
	}

	ctx, cancel := context.WithTimeout(ctx, progressTimeout)
	defer cancel()
	live := b.Controller.LiveBrokers()
	answers := make([]brokerTiering, len(live))
	var calls sync.WaitGroup
	for i, broker := range live {
		calls.Go(func() { answers[i], _ = tieringCall.Call(ctx, b.Host, broker.ID, rpc.None{}) }) // its metrics tell the same
	}
	calls.Wait()
	for _, answer := range answers {
		if all.Add(answer.Usage); answer.Problem.Reason != "" {
			all.Problems = append(all.Problems, answer.Problem)
		}
	}
	return all
}
