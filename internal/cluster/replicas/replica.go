package replicas

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/raftwood/raftwood/delayq"
	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/replication"
)

// maxFolderTopicBytes is how much of a topic's name goes into the name of a
// replica, which must fit into a file name together with its numbers.
const maxFolderTopicBytes = 200

var errDeleted = errors.New("the replica is no longer wanted")

// replica is the local copy of one partition, from its assignment to its end.
type replica struct {
	Group replication.GroupID
	set   *Set
	name  string
	index int32
	// bootstrapVoters is nil unless this broker may bootstrap the Raft group.
	bootstrapVoters []int32
	// placed is the partition as of the image that reconcile last saw, not the controller's newest.
	// Otherwise a newer image could make this replica a voter while reconcile, acting on an older
	// one, deletes it.
	placed atomic.Pointer[controller.Partition]

	ctx    context.Context // ends with errDeleted, or with the Set
	end    context.CancelCauseFunc
	tried  chan struct{} // closed after the first attempt to open
	opened chan struct{} // closed after one that succeeds
	gone   chan struct{} // closed once it has stopped using its folder

	// Only a staging partition has these. queue is set before partition is.
	target *controller.Topic // the topic that it feeds, as of when the replica was assigned
	queue  *delayq.Queue

	// partition is nil unless the replica is open, and always for an internal topic. Cleaning and
	// configuring hold inUse for reading, so that run can wait for them before it closes the
	// partition.
	partition atomic.Pointer[partition.Partition]
	inUse     iolock.RWMutex

	configuring iolock.Mutex
	topic       atomic.Pointer[controller.Topic] // whose settings are in force

	retention, compaction task
}

// store is an open partition, or the bare group of an internal one.
type store interface {
	Close() error
	Delete() error
}

func (s *Set) newReplica(img *controller.Image, a assignment) *replica {
	p := a.topic.Partitions[a.index]
	r := &replica{
		Group:           p.Group,
		set:             s,
		name:            fmt.Sprintf("%.*s-%d", maxFolderTopicBytes, a.topic.Name, a.index),
		index:           a.index,
		bootstrapVoters: img.BootstrapVoters(s.cfg.Host.ID(), s.cfg.Host.Folder(), p),
		tried:           make(chan struct{}),
		opened:          make(chan struct{}),
		gone:            make(chan struct{}),
	}
	r.target, _ = img.Target(a.topic.Name)
	r.topic.Store(a.topic)
	r.placed.Store(&p)
	r.ctx, r.end = context.WithCancelCause(s.ctx)
	return r
}

// run is the replica's goroutine. It waits until turn closes, closes next so that the next replica
// can start, and opens the replica, retrying until that succeeds. When ctx ends it closes or
// deletes the replica.
func (r *replica) run(turn <-chan struct{}, next chan<- struct{}) {
	s := r.set
	<-turn
	s.disk <- struct{}{}
	close(next)
	opened, err := r.open()
	<-s.disk
	close(r.tried)

	var failures errorLog
	for err != nil && r.ctx.Err() == nil {
		failures.note(s.cfg.Logger, "cannot open a replica; trying again", err, "partition", r.name)
		notify.Sleep(r.ctx, retryEvery, nil)
		s.disk <- struct{}{}
		opened, err = r.open()
		<-s.disk
	}
	if err != nil {
		s.requestPrune()
		return
	}

	close(r.opened)
	r.sendPlacement()
	r.runQueue()
	<-r.ctx.Done()
	r.inUse.Lock()
	r.partition.Store(nil)
	r.inUse.Unlock()
	s.disk <- struct{}{}
	r.release(opened)
	<-s.disk
}

func (r *replica) open() (store, error) {
	if err := r.ctx.Err(); err != nil {
		return nil, err
	}
	r.set.pruning.RLock()
	defer r.set.pruning.RUnlock()
	cfg, t, voters := r.set.cfg, r.topic.Load(), r.placed.Load().Replicas
	bootstrap := r.bootstrapVoters != nil
	if bootstrap {
		voters = r.bootstrapVoters
	}
	if machine := cfg.Machines[t.Name]; machine != nil {
		return cfg.Host.Open(replication.GroupConfig{
			ID: r.Group, Name: r.name, Voters: voters, Bootstrap: bootstrap,
			Storage: replication.StateLog, Machine: machine(r.index), AfterRestore: cfg.AfterRestore[t.Name],
		})
	}
	p, err := r.openPartition(partition.Config{
		Host: cfg.Host, Group: r.Group, Name: r.name, Replicas: voters, Bootstrap: bootstrap,
		Settings: t.Settings(r.index), Logger: cfg.Logger, Refresh: r.refresh, Spare: r.spare, Remote: r.remoteLog(),
	})
	if err != nil {
		return nil, err
	}
	r.partition.Store(p)
	r.reconfigure()
	return p, nil
}

// place records the partition's new state, and passes on any new target assignment.
func (r *replica) place(p *controller.Partition) {
	if r.placed.Swap(p).TargetAssignment.Epoch != p.TargetAssignment.Epoch {
		r.sendPlacement()
	}
}

// sendPlacement gives the host the partition's target assignment. It does nothing until r is open.
// Before that, the host may still have this broker's previous replica of the partition, which would
// be made a voter and then deleted.
func (r *replica) sendPlacement() {
	select {
	case <-r.opened:
		_ = r.placed.Load().SendPlacement(r.set.cfg.Host) // fails only once r has ended
	default:
	}
}

// release closes or deletes the replica. It leaves an internal partition's state in memory, since a
// read that began under its last leader session may still be running, and must not find the state
// empty.
func (r *replica) release(opened store) {
	s := r.set
	if errors.Is(context.Cause(r.ctx), errDeleted) {
		if err := opened.Delete(); err != nil {
			s.cfg.Logger.Error("cannot delete a replica; trying again", "partition", r.name, "error", err)
			s.requestPrune()
		}
	} else if err := opened.Close(); err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.closeErrs = append(s.closeErrs, fmt.Errorf("closing %s: %w", r.name, err))
	}
}

// configure makes sure that the settings in force are no older than t's.
func (r *replica) configure(t *controller.Topic) {
	if r.topic.Load() != t {
		r.reconfigure()
	}
}

// reconfigure applies the topic's settings from the newest image. It reads the image under the
// lock, so that concurrent callers never put older settings back.
func (r *replica) reconfigure() {
	r.configuring.Lock()
	defer r.configuring.Unlock()
	r.use(func(p *partition.Partition) {
		old, img := r.topic.Load(), r.set.cfg.Controller.Image()
		if t, ok := img.TopicByID(old.ID); ok && t != old {
			p.Configure(t.Settings(r.index))
			r.configureQueue(img, t.Name)
			r.topic.Store(t)
		}
	})
}

// use calls fn if the partition is open, and keeps it open meanwhile.
func (r *replica) use(fn func(*partition.Partition)) {
	// TryRLock fails only while the replica is closing.
	if !r.inUse.TryRLock() {
		return
	}
	defer r.inUse.RUnlock()
	if p := r.partition.Load(); p != nil {
		fn(p)
	}
}
