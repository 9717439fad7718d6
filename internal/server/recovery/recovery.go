// Package recovery brings a cluster back after brokers that held majorities are lost for good.
//
// Any survivor runs it, with or without a controller. Each step looks at the state that it
// finds and does what is missing, so a recovery that was cut short is simply run again.
package recovery

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	groupstore "github.com/raftwood/raftwood/internal/coordinator/group/store"
	queuestore "github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/coordinator/txn/relay"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// retryPause separates the tries of a step that waits for the survivors.
const retryPause = 50 * time.Millisecond

// Recoverer is one broker's part in recoveries.
type Recoverer struct {
	host       *replication.Host
	controller *controller.Controller
	logger     *slog.Logger
	running    *semaphore.Weighted
	// beforeStep lets a test cut a recovery short.
	beforeStep func(step string) error
}

// Serve starts to answer the other survivors. The broker need not have registered.
func Serve(host *replication.Host, c *controller.Controller, logger *slog.Logger, beforeStep func(step string) error) *Recoverer {
	r := &Recoverer{host: host, controller: c, logger: logger, running: semaphore.NewWeighted(1), beforeStep: beforeStep}
	r.serve()
	return r
}

// Recover fences the lost brokers, and returns once every partition that they held has a
// leader. After an error that Kafka calls retriable, the next call goes on with the work.
func (r *Recoverer) Recover(ctx context.Context, lost []int32) error {
	if err := r.running.Acquire(ctx, 1); err != nil {
		return unfinished("waiting for another recovery", err)
	}
	defer r.running.Release(1)
	s, err := r.survey(ctx, lost)
	if err != nil {
		return err
	}
	if !s.begun {
		if plan, err := r.plan(ctx, s, ""); err != nil || plan.Done {
			return err
		}
	}
	run := run{Recoverer: r, survey: s}
	for _, step := range []struct {
		name string
		do   func(context.Context) error
	}{
		{"fencing the lost brokers", run.fence},
		{"recovering the controller", run.recoverController},
		{"recovering the partitions", run.recoverPartitions},
		{"ending transactions", run.endTransactions},
		{"finishing", run.finish},
	} {
		r.logger.Info("recovery: "+step.name, "lost", s.lost)
		if r.beforeStep != nil {
			if err := r.beforeStep(step.name); err != nil {
				return err
			}
		}
		for err := step.do(ctx); err != nil; err = step.do(ctx) {
			if !notify.Sleep(ctx, retryPause, nil) {
				return unfinished(step.name, err)
			}
		}
	}
	r.logger.Warn("the cluster has recovered", "lost", s.lost, "survivors", s.survivors)
	return nil
}

func unfinished(step string, cause error) error {
	return kafkaerr.New(kerr.RequestTimedOut, "%s: %v", step, cause)
}

// run is one call of Recover.
type run struct {
	*Recoverer
	*survey
}

func (r *run) fence(ctx context.Context) error {
	_, err := ask(ctx, r.host, r.survivors, fenceCall, same(r.lost))
	return err
}

// recoverController assesses the controller's replicas again, since their logs stop changing only
// after the fence.
func (r *run) recoverController(ctx context.Context) error {
	if err := r.findImage(ctx, r.survey); err != nil {
		return err
	}
	if f := r.quorum; f.Stuck {
		if err := r.confirm(ctx, map[replication.GroupID]finding{r.image.Quorum().Group: f}); err != nil {
			return err
		}
		if _, err := r.strays(ctx, r.survey, true); err != nil {
			return err
		}
		forcing := f.forcing(r.image.Quorum().Group, f.Best)
		forcing.Proposal = controller.ForcedCommand(r.lost)
		if _, err := ask(ctx, r.host, []int32{f.Best}, forceCall, same([]replication.ForceRequest{forcing})); err != nil {
			return err
		}
	}
	return r.submit(ctx, controller.Recover{Lost: r.lost})
}

func (r *run) submit(ctx context.Context, op controller.Recover) error {
	return r.controller.Submit(ctx, []controller.Operation{{Recover: &op}}, controller.Options{})[0]
}

func (f finding) forcing(group replication.GroupID, broker int32) replication.ForceRequest {
	own := f.replicaStates[broker]
	return replication.ForceRequest{Group: group, Index: own.Index, LogTerm: own.LogTerm, Term: f.Term, Lossy: f.Lossy}
}

// recoverPartitions forces a leader on each partition that has lost its majority, and fails until
// all have leaders.
func (r *run) recoverPartitions(ctx context.Context) error {
	if err := r.controller.Sync(ctx); err != nil {
		return err
	}
	affected, err := r.affected(ctx, r.survey, r.controller.Image(), false)
	if err != nil {
		return err
	}
	var waiting error
	var highestTerm uint64 // used for a partition of which no replica is left
	for _, p := range affected {
		highestTerm = max(highestTerm, p.Term)
	}
	var lossy bool
	forcings, stuck := map[int32][]replication.ForceRequest{}, map[replication.GroupID]finding{}
	for _, p := range affected {
		if _, led := r.host.Leader(p.Group); led && !p.Stuck {
			continue
		}
		waiting = fmt.Errorf("%s-%d has no leader yet", p.topic.Name, p.index)
		if at := slices.IndexFunc(p.Replicas, func(broker int32) bool { return !p.replicaStates[broker].Open }); at >= 0 {
			waiting = fmt.Errorf("broker %d has not opened %s-%d", p.Replicas[at], p.topic.Name, p.index)
			continue
		} else if !p.Stuck {
			continue
		} else if p.Best < 0 {
			p.Best, p.Term = p.Replicas[0], highestTerm
		}
		forcing := p.forcing(p.Group, p.Best)
		forcing.Earlier = p.EarlierRecoveries()
		if p.Lossy {
			lossy, forcing.Proposal = true, leap(p.topic.Name, r.host.Now())
		}
		forcings[p.Best], stuck[p.Group] = append(forcings[p.Best], forcing), p.finding
	}
	if err := r.confirm(ctx, stuck); err != nil {
		return err
	}
	if lossy {
		if err := r.noteLoss(ctx); err != nil {
			return err
		}
	}
	if _, err := ask(ctx, r.host, slices.Collect(maps.Keys(forcings)), forceCall, func(broker int32) []replication.ForceRequest { return forcings[broker] }); err != nil {
		return err
	}
	return waiting
}

// confirm reads the replicas' states again, and fails if any has changed. The states are read at
// different moments, so a group that another survivor has just forced can seem to lack a majority,
// and forcing it again would give it two leaders. If no log has changed between two readings, they
// are a consistent snapshot.
func (r *run) confirm(ctx context.Context, stuck map[replication.GroupID]finding) error {
	if len(stuck) == 0 {
		return nil
	}
	held, err := r.replicaStates(ctx, r.survivors, slices.Collect(maps.Keys(stuck)), false)
	if err != nil {
		return err
	}
	for group, f := range stuck {
		if !f.unchangedIn(held, group) {
			return fmt.Errorf("the replicas of group %d are changing", group)
		}
	}
	return nil
}

func (f finding) unchangedIn(held statesByBroker, group replication.GroupID) bool {
	for broker, was := range f.replicaStates {
		if now := held[broker][group]; now.Index != was.Index || now.LogTerm != was.LogTerm {
			return false
		}
	}
	return true
}

// leap returns what a coordinator's shard must apply after a loss, if anything.
func leap(topic string, now time.Time) []byte {
	switch topic {
	case controller.GroupsTopic:
		return groupstore.Encode(&groupstore.Leap{To: now.UnixNano()})
	case controller.QueuesTopic:
		return queuestore.Encode(queuestore.Command{Leap: uint64(now.UnixNano())})
	}
	return nil
}

// noteLoss records in the controller that entries may be lost, which stops all transactions. It
// must come before a lossy partition is forced, since nothing shows the loss afterwards, and an
// open transaction could commit without its records there.
func (r *run) noteLoss(ctx context.Context) error {
	if err := r.submit(ctx, controller.Recover{Lossy: true}); err != nil {
		return err
	}
	_, err := ask(ctx, r.host, r.survivors, syncCall, same(struct{}{}))
	return err
}

// endTransactions ends the transactions on which coordinators and partitions no longer agree.
func (r *run) endTransactions(ctx context.Context) error {
	if err := r.controller.Sync(ctx); err != nil { // another survivor may have noted the loss
		return err
	}
	img := r.controller.Image()
	if !img.RecoveryIsLossy() {
		return nil
	}
	shards, _ := img.Topic(controller.TransactionsTopic)
	for i, p := range shards.Partitions {
		if err := relay.RetireProducers(ctx, r.host, p.Group, int32(i)); err != nil {
			return err
		}
	}
	return relay.AbortOrphans(ctx, r.host, r.survivors)
}

func (r *run) finish(ctx context.Context) error {
	return r.submit(ctx, controller.Recover{Lost: r.lost, Finish: true})
}
