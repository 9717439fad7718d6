package replicas

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/delayq"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/replication"
)

// confirmCall calls Partition.Confirm on the leader of a group. The request is the group's id as
// an unsigned varint.
var confirmCall = rpc.Method[replication.GroupID, rpc.None]{
	Name: "partition.confirm", Timeout: 5 * time.Second, RoundTrips: 3,
	Encode: func(group any) []byte { return binary.AppendUvarint(nil, uint64(group.(replication.GroupID))) },
	Decode: func(data []byte, into any) error {
		group, n := binary.Uvarint(data)
		if n <= 0 {
			return errors.New("the request names no group")
		}
		*into.(*replication.GroupID) = replication.GroupID(group)
		return nil
	},
}

// Queue is Partition for a staging topic.
func (s *Set) Queue(topic string, index int32) (*delayq.Queue, error) {
	r, _, err := s.find(topic, index)
	if err != nil {
		return nil, err
	}
	if r.queue == nil {
		return nil, kafkaerr.New(kerr.InvalidTopicException, "topic %q is not a staging topic", topic)
	}
	return r.queue, nil
}

// openPartition opens the partition, with a delay queue if it is a staging partition.
func (r *replica) openPartition(cfg partition.Config) (p *partition.Partition, err error) {
	if r.target == nil {
		return partition.Open(cfg)
	}
	if r.queue, err = delayq.Open(cfg, r.target.AskedSettings()); err != nil {
		return nil, err
	}
	name := r.topic.Load().Name
	r.queue.PlaceIDs(r.index, func() (int32, error) { return r.set.cfg.Controller.Image().IDPartitions(name) })
	r.queue.OnRelease(r.set.cfg.Released)
	r.queue.ConfirmWith(r.confirmTarget)
	return r.queue.Partition(), nil
}

// confirmTarget waits until min.insync.replicas of the target partition hold all that it has
// committed. It asks the target's leader, which may be another broker.
func (r *replica) confirmTarget(ctx context.Context) error {
	host, target := r.set.cfg.Host, r.target.Partitions[r.index].Group
	if host.FeatureLevel() < formats.Level2 {
		return nil // the first release does not answer
	}
	_, err := confirmCall.TryLeader(ctx, host, target, target)
	return err
}

func (s *Set) serveConfirm(ctx context.Context, group replication.GroupID) (rpc.None, error) {
	if r, ok := s.replica(group); ok {
		if p := r.partition.Load(); p != nil {
			return rpc.None{}, p.Confirm(ctx)
		}
	}
	return rpc.None{}, replication.ErrNotLeader
}

func (r *replica) configureQueue(img *controller.Image, staging string) {
	if target, ok := img.Target(staging); ok {
		r.queue.Configure(target.AskedSettings())
	}
}

// runQueue feeds the target, once that is open, until the replica ends.
func (r *replica) runQueue() {
	if r.queue == nil || !r.awaitRestored() {
		return
	}
	// The target has the lower group id, so reconcile stored it first. If it is absent it has been
	// deleted.
	target, ok := r.set.replica(r.target.Partitions[r.index].Group)
	if !ok {
		return
	}
	select {
	case <-target.opened:
		if p := target.partition.Load(); p != nil {
			r.queue.Run(r.ctx, p)
		}
	case <-r.ctx.Done():
	}
}

func (r *replica) compact(ctx context.Context, p *partition.Partition) error {
	if r.topic.Load().Restoring {
		return nil
	}
	if r.queue != nil {
		return r.queue.Sweep(ctx)
	}
	return p.Compact(ctx)
}
