// Package replicas keeps a broker's replicas in step with the controller's
// image: it opens, configures, cleans and deletes them.
package replicas

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/partition/remote"
	"github.com/raftwood/raftwood/replication"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"
)

const (
	// diskWorkers is how many replicas are opened, closed or deleted at once.
	// That work waits on syncs, which a disk takes faster together.
	diskWorkers = 32
	// retryEvery is the pause after a replica could not be opened or deleted.
	retryEvery = time.Second
)

// Config is what a Set works with.
type Config struct {
	Host       *replication.Host
	Controller *controller.Controller
	// Machines gives, by internal topic, the state machine of each partition.
	Machines map[string]func(shard int32) replication.StateMachine
	// AfterRestore gives, by internal topic, the GroupConfig.AfterRestore of each partition.
	AfterRestore map[string][]byte
	// CleanEvery is how often retention and compaction are considered for each
	// replica. Zero means 2 s.
	CleanEvery time.Duration
	Logger     *slog.Logger
	// Released, if set, is given to OnRelease of each delay queue.
	Released func(records int, late time.Duration)
	// Retain, if set, is called in place of a partition's own Retain, so that queues
	// can hold it back.
	Retain func(ctx context.Context, topic [16]byte, index int32, p *partition.Partition) error
	// Spare, if set, is each partition's Config.Spare.
	Spare func(ctx context.Context, topic [16]byte, index int32, p *partition.Partition, end int64) int64
	// Tier is nil without an object store. With one, Owner gives the mark for a topic's new objects,
	// or the reason why nothing of it may be uploaded or evicted now. It must not block.
	Tier  *remote.Tier
	Owner func(*controller.Topic) (uint64, error)
}

// Set is the replicas of one broker.
type Set struct {
	cfg      Config
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
	replicas sync.Map      // replication.GroupID to *replica; written by reconcile alone
	disk     chan struct{} // a token for each open, close or delete under way
	orphans  chan struct{} // signalled when unwanted data may be left on disk
	opened   chan struct{}

	// A partition can be moved back to a broker that is still deleting its old replica. The new
	// replica then waits for the old one in leaving. No replica opens while prune holds pruning.
	leaving sync.Map // replication.GroupID to *replica
	pruning iolock.RWMutex
	// reconciled is the image of the latest reconcile.
	reconciled atomic.Pointer[controller.Image]
	// syncFailed is when the controller last failed to confirm the image, and syncWarnings paces the
	// warnings about that.
	syncFailed   atomic.Pointer[time.Time]
	syncWarnings rate.Sometimes

	mu        sync.Mutex
	closeErrs []error
}

// Start begins to open the broker's replicas. The broker must have registered,
// so that the image knows its data folder and is not stale.
func Start(cfg Config) *Set {
	s := &Set{
		cfg:     cfg,
		disk:    make(chan struct{}, diskWorkers),
		orphans: make(chan struct{}, 1),
		opened:  make(chan struct{}),

		syncWarnings: rate.Sometimes{Interval: time.Minute},
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	confirmCall.Handle(cfg.Host, s.serveConfirm)
	s.running.Go(s.follow)
	s.running.Go(s.pruneOrphans)
	s.startCleaners()
	return s
}

// Opened returns a channel that closes once every replica that the broker had
// at Start is open, or has failed to open and awaits another try.
func (s *Set) Opened() <-chan struct{} { return s.opened }

// Close closes all replicas.
func (s *Set) Close() error {
	s.stop()
	s.running.Wait()
	return errors.Join(s.closeErrs...)
}

// Partition returns the local replica of a partition, with the settings that
// the image has for it. It takes no lock unless those have just changed.
func (s *Set) Partition(topic string, index int32) (*partition.Partition, error) {
	_, p, err := s.find(topic, index)
	return p, err
}

func (s *Set) find(topic string, index int32) (*replica, *partition.Partition, error) {
	t, ok := s.cfg.Controller.Image().Topic(topic)
	switch {
	case !ok:
		return nil, nil, controller.UnknownTopic(topic)
	case t.Restoring:
		return nil, nil, controller.ErrRestoring(topic)
	}
	return s.findIn(t, index)
}

func (s *Set) findIn(t *controller.Topic, index int32) (*replica, *partition.Partition, error) {
	topic := t.Name
	switch {
	case t.Internal:
		return nil, nil, kafkaerr.New(kerr.InvalidTopicException, "topic %q is internal: clients cannot read or write it", topic)
	case index < 0 || int(index) >= len(t.Partitions):
		return nil, nil, kafkaerr.New(kerr.UnknownTopicOrPartition, "topic %q has no partition %d", topic, index)
	}
	if r, ok := s.replica(t.Partitions[index].Group); ok {
		if p := r.partition.Load(); p != nil {
			r.configure(t)
			return r, p, nil
		}
	}
	return nil, nil, kafkaerr.New(kerr.NotLeaderForPartition, "broker %d has no open replica of %s-%d", s.cfg.Host.ID(), topic, index)
}

func (s *Set) replica(group replication.GroupID) (*replica, bool) {
	value, _ := s.replicas.Load(group)
	r, ok := value.(*replica)
	return r, ok
}

func (s *Set) all(yield func(*replica) bool) {
	s.replicas.Range(func(_, value any) bool { return yield(value.(*replica)) })
}

// follow reconciles with each new image.
func (s *Set) follow() {
	img, newer := s.cfg.Controller.Watch()
	first := s.reconcile(img)
	s.requestPrune()
	s.running.Go(func() {
		for _, r := range first {
			<-r.tried
		}
		close(s.opened)
		s.reportReconciled(first)
	})
	for {
		select {
		case <-newer:
			img, newer = s.cfg.Controller.Watch()
			s.reconcile(img)
		case <-s.ctx.Done():
			return
		}
	}
}

// reportReconciled tells the host once each of the first image's replicas has been opened,
// or is no longer wanted.
func (s *Set) reportReconciled(first []*replica) {
	for _, r := range first {
		select {
		case <-r.opened:
		case <-r.ctx.Done():
		}
	}
	var failures errorLog
	for s.ctx.Err() == nil {
		err := s.cfg.Host.Reconciled()
		if failures.note(s.cfg.Logger, "cannot record that all replicas are open; trying again", err); err == nil {
			return
		}
		notify.Sleep(s.ctx, retryEvery, nil)
	}
}

// reconcile starts opening, configuring and deleting replicas to match img, and returns the new
// replicas. It looks only at the topics that have changed since the last call.
func (s *Set) reconcile(img *controller.Image) (added []*replica) {
	var held, changed []*controller.Topic
	for was, is := range img.Changed(cmp.Or(s.reconciled.Swap(img), new(controller.Image))) {
		if was != nil {
			held = append(held, was)
		}
		if is != nil {
			changed = append(changed, is)
		}
	}
	wanted := s.wanted(changed)
	for group := range s.wanted(held) {
		if r, ok := s.replica(group); ok && unwanted(img, wanted, group) {
			s.replicas.Delete(r.Group)
			s.leaving.Store(r.Group, r)
			r.end(errDeleted)
		}
	}
	for group, a := range wanted {
		if r, ok := s.replica(group); ok {
			r.place(&a.topic.Partitions[a.index])
			r.configure(a.topic)
		} else {
			added = append(added, s.newReplica(img, a))
		}
	}

	// All brokers open in the same order, so that each group has its quorum
	// early instead of when the last broker gets round to it.
	slices.SortFunc(added, func(a, b *replica) int { return cmp.Compare(a.Group, b.Group) })
	turn := make(chan struct{})
	close(turn)
	for _, r := range added {
		s.replicas.Store(r.Group, r)
		mine, next := turn, make(chan struct{})
		former, returning := s.leaving.Load(r.Group)
		s.running.Go(func() {
			if returning {
				<-former.(*replica).gone
			}
			r.run(mine, next)
			close(r.gone)
			s.leaving.CompareAndDelete(r.Group, r)
		})
		turn = next
	}
	return added
}

// assignment is a partition of which this broker should hold a replica.
type assignment struct {
	topic *controller.Topic
	index int32
}

func (s *Set) wanted(topics []*controller.Topic) map[replication.GroupID]assignment {
	wanted := map[replication.GroupID]assignment{}
	for _, t := range topics {
		for i, p := range t.Partitions {
			if p.Holds(s.cfg.Host.ID()) {
				wanted[p.Group] = assignment{t, int32(i)}
			}
		}
	}
	return wanted
}

// unwanted reports whether img proves that the group's data may be deleted.
func unwanted(img *controller.Image, wanted map[replication.GroupID]assignment, group replication.GroupID) bool {
	_, ok := wanted[group]
	return !ok && img.Issued(group)
}

func (s *Set) requestPrune() { notify.Poke(s.orphans) }

// pruneOrphans removes the replicas that were deleted or moved away while this broker
// was down, and whatever a failed open or delete has left behind.
func (s *Set) pruneOrphans() {
	var failures errorLog
	for {
		select {
		case <-s.orphans:
		case <-s.ctx.Done():
			return
		}
		err := s.prune()
		failures.note(s.cfg.Logger, "cannot remove the data of unwanted replicas", err)
		if err != nil && notify.Sleep(s.ctx, retryEvery, nil) {
			s.requestPrune()
		}
	}
}

func (s *Set) prune() error {
	s.pruning.Lock()
	defer s.pruning.Unlock()
	img := s.reconciled.Load()
	wanted := s.wanted(img.Topics())
	return s.cfg.Host.Prune(func(group replication.GroupID) bool { return !unwanted(img, wanted, group) })
}

// errorLog logs the failures of an operation that is retried, at most once a minute.
type errorLog struct{ last time.Time }

func (c *errorLog) note(logger *slog.Logger, message string, err error, args ...any) {
	if err != nil && time.Since(c.last) >= time.Minute {
		c.last = time.Now()
		logger.Error(message, append(args, "error", err)...)
	}
}
