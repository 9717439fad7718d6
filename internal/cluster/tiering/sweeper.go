package tiering

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/replication"
)

const (
	// gracesPerRescan sets how often everything is listed, to find uploads that arrived late. By
	// default that is once a day or less.
	gracesPerRescan = 288
	// sweepWorkers is how many partitions or topics a broker sweeps at once.
	sweepWorkers = 4
)

// sweeper works in rounds. Each takes note of what is garbage, waits for the grace, and removes that.
type sweeper struct {
	*Keeper
	find     func(topic string, index int32) (*partition.Partition, error)
	warnings rate.Sometimes

	// owners is the claim under which the progress below was made.
	owners     controller.StoreClaim
	partitions map[replication.GroupID]*progress
	topics     topicScan
}

// job removes some garbage. Whatever it fails to remove is planned again in the next round.
type job func(context.Context) error

// Sweep removes garbage until ctx ends. find returns this broker's replica of a partition.
func (k *Keeper) Sweep(ctx context.Context, find func(topic string, index int32) (*partition.Partition, error)) {
	if k.cfg.Store == nil {
		return
	}
	s := &sweeper{Keeper: k, find: find, warnings: rate.Sometimes{Interval: time.Minute}}
	for ctx.Err() == nil {
		claim, err := k.usableClaim()
		if err != nil {
			notify.Sleep(ctx, k.checkInterval(), nil)
			continue
		}
		jobs := s.plan(ctx, claim)
		if !notify.Sleep(ctx, k.cfg.Grace, nil) {
			return
		}
		var workers errgroup.Group
		workers.SetLimit(sweepWorkers)
		for _, job := range jobs {
			workers.Go(func() error {
				if _, err := k.usableClaim(); err == nil && ctx.Err() == nil {
					s.report(ctx, job(ctx))
				}
				return nil
			})
		}
		_ = workers.Wait()
	}
}

func (s *sweeper) plan(ctx context.Context, claim controller.StoreClaim) []job {
	if claim.Held.Owner != s.owners.Held.Owner || len(claim.Reclaimed) != len(s.owners.Reclaimed) {
		s.partitions, s.topics = nil, topicScan{}
	}
	s.owners = claim
	jobs, err := s.planTopics(ctx)
	s.report(ctx, err)
	return append(jobs, s.planPartitions(ctx)...)
}

func (s *sweeper) report(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil && !errors.Is(err, errClaimMoved) {
		s.warnings.Do(func() { s.cfg.Logger.Warn("cannot remove unused objects; trying again", "error", err) })
	}
}

// nextRescan is spread out, so that partitions that began together are not all listed together.
func (s *sweeper) nextRescan() time.Time {
	period := gracesPerRescan * s.cfg.Grace
	return time.Now().Add(period + rand.N(period/4))
}

// leads returns the term in which this broker leads a group, or 0.
func (s *sweeper) leads(group replication.GroupID) uint64 {
	if leader, ok := s.cfg.Host.Leader(group); ok && leader.Node == s.cfg.Host.ID() {
		return leader.Term
	}
	return 0
}
