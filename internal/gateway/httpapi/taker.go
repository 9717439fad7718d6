package httpapi

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
)

const (
	maxReceiptBytes = 64
	// tendEvery keeps a connection, with which the locks would go, from idling.
	tendEvery = 5 * time.Second
)

// idlePolls are the pauses of a request that waits for jobs. A long poll would hold up the
// acknowledgements of its session.
var idlePolls = notify.Backoff{Min: 5 * time.Millisecond, Max: 100 * time.Millisecond}

type takerKey struct {
	accountKey
	voucher, queue, topics string
}

// A taker is the worker behind all like requests for jobs on one broker. It takes no more than
// is asked for. It is no member of the queue's group, whose other workers would otherwise leave
// some partitions to it while nobody asks.
type taker struct {
	api     *API
	key     takerKey
	topics  []string
	member  string
	prefix  string // of its receipts
	ctx     context.Context
	stop    context.CancelFunc
	tending sync.WaitGroup
	watcher *semaphore.Weighted // lets one of the waiting requests poll

	starting  *semaphore.Weighted // guards the next three
	client    *kgo.Client
	letGo     func() // of the account, whose newest login client needs
	checkedAt time.Time

	mu       sync.Mutex
	sessions map[int32]*session // by leader
	held     map[string]*lock   // by receipt
	latest   map[spot]string    // the receipts of held
	serial   int
	turn     int
}

// A lock is a job that has been handed out.
type lock struct {
	spot
	in    *session
	until time.Time
}

// A haul is the jobs for one request.
type haul struct {
	jobs               []job
	limit, bytes, paid int // paid is as in page
}

type job struct {
	receipt string
	attempt int16
	until   time.Time
	record  []byte
}

func (h *haul) full() bool { return len(h.jobs) >= h.limit || h.bytes >= largePage }

func newTaker(c *caller, key takerKey, topics []string) *taker {
	t := &taker{
		api: c.api, key: key, topics: topics, member: rand.Text(), watcher: semaphore.NewWeighted(1), starting: semaphore.NewWeighted(1),
		sessions: map[int32]*session{}, held: map[string]*lock{}, latest: map[spot]string{},
	}
	t.prefix = fmt.Sprintf("%d.%s.", c.api.cfg.ID, t.member)
	t.ctx, t.stop = context.WithCancel(c.api.open)
	t.tending.Go(t.tend)
	return t
}

func (t *taker) busy() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.held) > 0
}

// close ends the connections, and so frees the jobs.
func (t *taker) close() {
	t.stop()
	t.tending.Wait()
	_ = t.starting.Acquire(context.Background(), 1)
	defer t.starting.Release(1)
	if t.client != nil {
		t.client.Close()
		t.letGo()
	}
}

// tend forgets the locks that have run out, and keeps the sessions of the others open.
func (t *taker) tend() {
	for notify.Sleep(t.ctx, tendEvery, nil) {
		inUse := map[*session]bool{}
		t.forget(func(l *lock) bool {
			inUse[l.in] = true
			return time.Now().After(l.until)
		})
		for s := range inUse {
			s.settle(nil)
		}
	}
}

// hold returns a new receipt, which replaces any other for the same record.
func (t *taker) hold(l *lock) (receipt string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.serial++
	receipt = fmt.Sprint(t.prefix, t.serial)
	delete(t.held, t.latest[l.spot])
	t.held[receipt], t.latest[l.spot] = l, receipt
	return receipt
}

func (t *taker) forget(lost func(*lock) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for receipt, l := range t.held {
		if lost(l) {
			t.drop(receipt)
		}
	}
}

// drop needs mu.
func (t *taker) drop(receipt string) {
	if l := t.held[receipt]; l != nil {
		delete(t.held, receipt)
		delete(t.latest, l.spot)
	}
}

// sessionOf returns nil for a receipt that holds nothing, and for a nil taker.
func (t *taker) sessionOf(receipt string) *session {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.held[receipt]; l != nil {
		return l.in
	}
	return nil
}

// await returns the first jobs that there are within wait.
func (t *taker) await(ctx context.Context, c *caller, limit int, wait time.Duration) (*haul, error) {
	if err := t.start(c); err != nil {
		return nil, err
	}
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	h := &haul{limit: limit}
	var err error
	over := func() bool {
		if err = c.mayTake(t.key.queue, t.topics); err == nil {
			err = t.poll(h)
		}
		return len(h.jobs) > 0 || err != nil && !passing(err)
	}
	if !over() && wait > 0 && t.watcher.Acquire(waiting, 1) == nil {
		idlePolls.Until(waiting, over)
		t.watcher.Release(1)
	}
	if len(h.jobs) == 0 {
		return h, err
	} else if ctx.Err() != nil {
		s := settlement{User: t.key.user, Queue: t.key.queue, Verdict: release, unseen: true}
		for _, j := range h.jobs {
			s.Receipts = append(s.Receipts, j.receipt)
		}
		t.api.settle(s)
	}
	return h, ctx.Err()
}

// start connects, and now and then sees to it that the queue exists.
func (t *taker) start(c *caller) (err error) {
	ctx, cancel := context.WithTimeout(t.ctx, callTimeout)
	defer cancel()
	if err := t.starting.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.starting.Release(1)
	if t.client == nil {
		_, letGo, err := t.api.accounts.hold(t.key.accountKey, func() *account { return c.account })
		if err != nil {
			return err
		}
		if t.client, err = c.account.clients.Dedicated(ctx, t.key.voucher); err != nil {
			letGo()
			return err
		}
		t.letGo = letGo
	}
	if time.Since(t.checkedAt) < tendEvery {
		return nil
	}
	if err = client.Retry(ctx, passing, func() error { return t.enrol(ctx) }); err == nil {
		t.checkedAt = time.Now()
	}
	return err
}

// enrol makes the queue as the SDK's worker would, by joining its group for a moment.
func (t *taker) enrol(ctx context.Context) error {
	coordinator, err := client.Coordinator(ctx, t.client, t.key.queue)
	if err != nil {
		return err
	}
	if !t.checkedAt.IsZero() {
		groups, err := (&kmsg.ShareGroupDescribeRequest{GroupIDs: []string{t.key.queue}}).RequestWith(ctx, coordinator)
		if err != nil || len(groups.Groups) != 1 || groups.Groups[0].ErrorCode != kerr.GroupIDNotFound.Code {
			return err
		}
	}
	for _, topic := range t.topics {
		if _, err := lookUp(ctx, t.client, topic, fresh); errors.Is(err, kerr.UnknownTopicOrPartition) {
			return refusalOf(err)
		}
	}
	if err := client.PrepareQueue(ctx, t.client, t.key.queue, nil); err != nil {
		return err
	}
	const join, leave = 0, -1
	for _, epoch := range []int32{join, leave} {
		req := kmsg.ShareGroupHeartbeatRequest{GroupID: t.key.queue, MemberID: t.member, MemberEpoch: epoch, SubscribedTopicNames: t.topics}
		resp, failure := req.RequestWith(ctx, coordinator)
		if failure == nil {
			failure = client.Refusal(resp.ErrorCode, resp.ErrorMessage)
		}
		err = cmp.Or(err, failure)
	}
	return err
}

// poll asks the leaders in turn until the haul is full. It fails only if none serves it, or one refuses.
func (t *taker) poll(h *haul) (err error) {
	ctx, cancel := context.WithTimeout(t.ctx, callTimeout)
	defer cancel()
	led, names := map[int32][]spot{}, map[client.TopicID]string{}
	for _, topic := range t.topics {
		l, err := find(ctx, t.client, topic, fresh)
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			return refusalOf(err)
		} else if err != nil {
			return err
		}
		names[l.id] = topic
		for n, leader := range l.leaders {
			led[leader] = append(led[leader], spot{topic: l.id, partition: int32(n)})
		}
	}
	delete(led, -1)
	sessions, err := t.sessionsFor(slices.Sorted(maps.Keys(led)))
	if err != nil {
		return err
	}
	served, err := false, error(kerr.LeaderNotAvailable)
	for _, s := range sessions {
		if h.full() {
			break
		}
		if failure := s.fetch(led[s.leader], names, h); failure == nil {
			served = true
		} else if err = failure; !passing(err) {
			return err
		}
	}
	if served {
		return nil
	}
	return err
}

// sessionsFor starts with another leader each time.
func (t *taker) sessionsFor(leaders []int32) (sessions []*session, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.held) >= maxHeld {
		return nil, atLimit(maxHeld, "jobs that one user has taken from one queue, and not settled")
	}
	t.turn++
	for i := range leaders {
		leader := leaders[(t.turn+i)%len(leaders)]
		if t.sessions[leader] == nil {
			t.sessions[leader] = &session{taker: t, leader: leader}
		}
		sessions = append(sessions, t.sessions[leader])
	}
	return sessions, nil
}
