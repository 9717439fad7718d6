package replicas

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/delayq"
	"github.com/raftwood/raftwood/internal/controller"
	"github.com/raftwood/raftwood/internal/kafkaerr"
	"github.com/raftwood/raftwood/partition"
)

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

// openPartition opens a queue if the replica has a target.
func (r *replica) openPartition(cfg partition.Config) (p *partition.Partition, err error) {
	if r.target == nil {
		return partition.Open(cfg)
	}
	if r.queue, err = delayq.Open(cfg, r.target.Overrides.Settings()); err != nil {
		return nil, err
	}
	r.queue.OnRelease(r.set.cfg.Released)
	return r.queue.Partition(), nil
}

func (r *replica) configureQueue(img *controller.Image, staging string) {
	if target, ok := img.Target(staging); ok {
		r.queue.Configure(target.Overrides.Settings())
	}
}

// runQueue feeds the target, once that is open, until the replica ends.
func (r *replica) runQueue() {
	if r.queue == nil {
		return
	}
	// The target has the lower group id, so it is listed first, or else deleted.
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
	if r.queue != nil {
		return r.queue.Sweep(ctx)
	}
	return p.Compact(ctx)
}
