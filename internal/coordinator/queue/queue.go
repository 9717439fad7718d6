package queue

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/partition"
)

type queueKey struct {
	group string
	raft  uint64
}

// queue is one share group in one partition. It runs while this broker leads the partition and the
// group has sessions here.
type queue struct {
	m           *Manager
	group       string
	at          namedPartition
	replica     *partition.Partition
	epoch       int32
	sessionless bool // it was started without a session

	ctx               context.Context // its cause is the error that clients get
	end               context.CancelCauseFunc
	ended, superseded chan struct{}
	// Each of the queue's goroutines has a channel to wake it.
	wakeClock, wakeWriter, wakePublisher chan struct{}

	// These are set before window is, and never change after that.
	incarnation          int64
	creationIndex, token uint64
	inherited            store.Inherited

	mu       iolock.Mutex
	window   *window.Window // nil until loaded
	image    *controller.Image
	settings topic.QueueSettings
	halted   error // see checkSponsor
	// A session can outlast its group membership, and so keep the queue running while the group's
	// offsets are reset or the group is deleted. Each session that joins therefore gets a number
	// from joins. It gets no records until a write that began after it joined has shown that the
	// queue is not fenced. The write in flight covers the numbers through checking, and finished
	// writes cover those through checked.
	sessions                 map[*Session]int // no session can join once it is empty
	joins, checking, checked int
	alarm                    int64 // when runClock next wakes by itself
	// nextWrite is closed once the window's present change is committed, and currentWrite once the
	// change in flight is. Either may be nil.
	nextWrite, currentWrite chan struct{}
	excerpts                excerpts
	intake                  intake
	room                    room
}

func newQueue(m *Manager, group string, at namedPartition, replica *partition.Partition, epoch int32, first *Session) *queue {
	q := &queue{
		m: m, group: group, at: at, replica: replica, epoch: epoch, sessionless: first == nil, sessions: map[*Session]int{},
		ended: make(chan struct{}), superseded: make(chan struct{}),
		wakeClock: make(chan struct{}, 1), wakeWriter: make(chan struct{}, 1), wakePublisher: make(chan struct{}, 1),
	}
	q.ctx, q.end = context.WithCancelCause(m.ctx)
	if first != nil {
		q.sessions[first] = 0
	}
	return q
}

// join reports false if the queue has ended or is about to.
func (q *queue) join(s *Session) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.sessions) == 0 || q.ctx.Err() != nil {
		return false
	}
	q.joins++
	q.sessions[s] = q.joins
	notify.Poke(q.wakeClock)
	return true
}

// leave releases what a session holds.
func (q *queue) leave(s *Session) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.sessions, s)
	if q.window != nil {
		q.advance()
		q.window.Abandon(s.owner)
		q.scheduleWork()
		q.wakeSessions()
	}
	notify.Poke(q.wakeClock)
}

// run serves until the queue ends. If it replaces a queue, it first waits for that one to commit
// its last change.
func (q *queue) run(predecessor *queue) {
	defer close(q.ended)
	if predecessor != nil {
		close(predecessor.superseded)
		<-predecessor.ended
	}
	var helpers sync.WaitGroup
	helpers.Go(func() {
		if err := q.load(); err != nil {
			q.end(err)
			return
		}
		helpers.Go(q.publishDeadLetters)
		q.end(q.write())
	})
	q.end(q.runClock())
	helpers.Wait()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.wakeSessions()
	q.countOpen(0)
	q.window, q.excerpts = nil, excerpts{}
}

func (q *queue) load() (err error) {
	if q.incarnation, err = q.m.incarnation(q.ctx, q.group); err != nil {
		return err
	}
	state, err := q.open()
	if errors.Is(err, kerr.PolicyViolation) {
		q.m.warn("cannot start a queue", "group", q.group, "partition", q.at, "error", err)
	}
	if err != nil {
		return err
	}
	// A shard forgets the incarnation of a group that has no state, so it would accept a late Open
	// from a deleted group.
	if err := q.checkIncarnation(); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.creationIndex, q.token, q.settings = state.CreationIndex, state.Token, q.m.settings(q.group)
	q.inherited, q.intake.frontier = state.Inherited, state.Frontier()
	q.window = window.New(state.Progress, window.Rules{})
	q.advance()
	q.wakeSessions()
	notify.Poke(q.wakeClock)
	return nil
}

// checkIncarnation fails if the queue's group has been deleted.
func (q *queue) checkIncarnation() error {
	incarnation, err := q.m.incarnation(q.ctx, q.group)
	if err == nil && incarnation != q.incarnation {
		return store.ErrFenced
	}
	return err
}

func (q *queue) command(c store.Command) (*store.State, error) {
	c.Group, c.Incarnation, c.Large = []byte(q.group), q.incarnation, q.m.atLevel2()
	return commandRPC.RetryLeader(q.ctx, q.m.Host, q.m.shardOf(q.group), c)
}

// runClock reacts to new records, expired locks and due retries. It returns why the queue ends.
func (q *queue) runClock() error {
	q.replica.Watch(q.wakeClock)
	defer q.replica.Unwatch(q.wakeClock)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for superseded := q.superseded; ; {
		select {
		case <-q.wakeClock:
		case <-timer.C:
		case <-superseded:
			superseded = nil
		case <-q.ctx.Done():
			return errNotLeader
		}
		offsets, err := q.replica.Offsets(q.epoch)
		if err != nil {
			return err
		}
		wait, done := q.tick(offsets.Start, superseded == nil)
		if done {
			return errNotLeader
		}
		timer.Reset(wait)
	}
}

func (q *queue) tick(start int64, superseded bool) (wait time.Duration, done bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.window == nil {
		return time.Minute, superseded
	}
	now := q.advance()
	busy := q.catchUp(start)
	q.alarm = min(q.window.Deadline(), now+time.Minute.Milliseconds())
	q.scheduleWork()
	q.wakeSessions()
	letters, _ := q.window.Letters()
	done = len(q.sessions) == 0 && q.stored() == nil && (len(letters) == 0 && !busy || superseded)
	return time.Duration(q.alarm-now) * time.Millisecond, done
}

// advance brings the window up to the present time and settings. The caller holds mu.
func (q *queue) advance() (now int64) {
	if img := q.m.Controller.Image(); img != q.image {
		s := img.GroupOverrides(q.group).QueueSettings()
		if s.OrderByKey != q.settings.OrderByKey {
			q.end(kafkaerr.New(kerr.NotLeaderForPartition, "the queue restarts, since its order has changed"))
		}
		q.image, q.settings = img, s
		q.configureIntake()
		if q.window.Resuming() { // the retries that it adopts may have been admitted under other bindings
			q.intake.rebound = q.intake.frontier
		}
		level2 := img.FeatureLevel() >= formats.Level2
		q.window.Rules = window.Rules{
			Lock: s.Lock, MaxHold: s.MaxHold, MaxLocks: s.MaxLocks, MaxAttempts: s.MaxAttempts, Backoff: s.Backoff, MaxBackoff: s.MaxBackoff,
			DeadLetters: q.deadLetterAddress(), Level2: level2, Expire: level2, Adopt: !s.OrderByKey,
		}
		if q.halted = q.checkSponsor(); q.halted != nil { // give up on no record while halted
			q.window.Rules.MaxAttempts, q.window.Rules.DeadLetters, q.window.Rules.Expire = math.MaxInt16, window.Address{}, false
		}
	}
	now = q.m.Host.Now().UnixMilli()
	q.window.Rules.MaxOpen = q.maxOpen()
	q.window.Advance(now)
	return now
}
