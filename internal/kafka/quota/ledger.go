package quota

import (
	"context"
	"hash/maphash"
	"maps"
	"sync"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
)

const (
	// maxBuckets is how many clients are told apart. See Ledger.bucketOf.
	maxBuckets = 50_000
	// sweepInterval is the least time between searches for unused buckets.
	sweepInterval = time.Second
	// recheckInterval is how soon a change of quota reaches a client that waits.
	recheckInterval = 250 * time.Millisecond
)

// Ledger is one broker's account of what clients have used. It is safe for concurrent use, and
// takes no lock for a client that has no quota.
//
// A server calls Wait before it takes in a request, with the cost if that is known. It calls Charge
// for a cost that it learns later, and tells the client the Delay.
type Ledger struct {
	newest func() *Table
	seed   maphash.Seed

	mu        sync.Mutex
	table     *Table // that the buckets' rates are from
	buckets   map[bucketKey]*bucket
	sweptAt   time.Time
	throttled map[Key]time.Duration
}

type bucketKey struct {
	Key
	sharers uint64 // a hash, since a client id may be long
}

// NewLedger returns a Ledger that follows a cluster's quotas. newest must be cheap.
func NewLedger(newest func() *Table) *Ledger {
	return &Ledger{newest: newest, seed: maphash.MakeSeed(), buckets: map[bucketKey]*bucket{}, throttled: map[Key]time.Duration{}}
}

// Active reports whether the cluster has any quota.
func (l *Ledger) Active() bool { return l.newest() != nil }

// Rate returns a client's quota, or 0 if it has none.
func (l *Ledger) Rate(c Client, kind Kind) float64 {
	q, _ := l.newest().find(c, kind)
	return q.Rate
}

// Take charges an amount and returns true, unless the client would have to wait for it.
func (l *Ledger) Take(c Client, kind Kind, amount float64) bool {
	taken := true
	l.with(c, kind, func(_ Key, b *bucket) {
		if taken = b.balance >= 0 && b.waiters.Len() == 0; taken {
			b.charge(kind, amount)
		}
	})
	return taken
}

// Borrow charges an amount out of turn and returns true, unless the debt would then be over most.
func (l *Ledger) Borrow(c Client, kind Kind, amount, most float64) bool {
	lent := true
	l.with(c, kind, func(_ Key, b *bucket) {
		if lent = amount-b.balance <= most; lent {
			b.charge(kind, amount)
		}
	})
	return lent
}

// Wait charges an amount once the client's quota has paid for what came before. Clients that share
// a quota are served in order of arrival. If ctx ends first, it charges nothing and returns the cause.
func (l *Ledger) Wait(ctx context.Context, c Client, kind Kind, amount float64) error {
	for !l.queue(ctx, c, kind, amount) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}

// queue returns false if ctx ends, or if the client comes under another bucket or none.
func (l *Ledger) queue(ctx context.Context, c Client, kind Kind, amount float64) bool {
	if l.Take(c, kind, amount) {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	_, b := l.bucketOf(c, kind)
	if b == nil {
		return true
	}
	w := &waiter{amount: amount, wake: make(chan struct{}, 1)}
	place := b.join(w)
	defer b.leave(place)
	for {
		left := b.untilTurn(place)
		if left == 0 {
			b.charge(kind, amount)
			return true
		}
		l.mu.Unlock()
		live := notify.Sleep(ctx, min(left, recheckInterval), w.wake)
		l.mu.Lock()
		if _, present := l.bucketOf(c, kind); !live || present != b {
			return false
		}
	}
}

// Charge enters an amount that is used already. A negative one gives back what was not used.
func (l *Ledger) Charge(c Client, kind Kind, amount float64) {
	l.with(c, kind, func(_ Key, b *bucket) { b.charge(kind, amount) })
}

// Delay returns how long the client should pause: until its quota has paid for all that was
// charged, and for all that waits.
func (l *Ledger) Delay(c Client, kind Kind) (delay time.Duration) {
	l.with(c, kind, func(_ Key, b *bucket) { delay = b.timeToEarn(b.queued - b.balance) })
	return delay
}

// CountThrottled adds to the time for which the client's quota has held clients back.
func (l *Ledger) CountThrottled(c Client, kind Kind, d time.Duration) {
	l.with(c, kind, func(key Key, _ *bucket) { l.throttled[key] += d })
}

// Throttled returns the totals of CountThrottled, for the quotas that still exist.
func (l *Ledger) Throttled() map[Key]time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.follow(time.Now())
	return maps.Clone(l.throttled)
}

// with calls use under the lock, if the client has a quota.
func (l *Ledger) with(c Client, kind Kind, use func(Key, *bucket)) {
	if l.Rate(c, kind) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if key, b := l.bucketOf(c, kind); b != nil {
		use(key, b)
	}
}

// bucketOf returns a client's bucket, brought up to date, or nil if it has no quota. Clients share
// one if they are alike in the parts that the quota's entity has.
//
// While maxBuckets are in use, a user's further client ids share one. At twice as many, further
// users do too. So a flood of ids is held to less than its quotas, and others keep theirs.
func (l *Ledger) bucketOf(c Client, kind Kind) (Key, *bucket) {
	now := time.Now()
	l.follow(now)
	q, ok := l.table.find(c, kind)
	if !ok {
		return Key{}, nil
	}
	sharers := c
	if q.User == "" {
		sharers.User = ""
	}
	if q.ClientID == "" {
		sharers.ID = ""
	}
	key := bucketKey{q.Key, maphash.Comparable(l.seed, sharers)}
	if l.buckets[key] == nil {
		l.sweep(now)
	}
	if l.buckets[key] == nil && len(l.buckets) >= maxBuckets && q.ClientID == Default {
		key.sharers = maphash.String(l.seed, c.User)
	}
	if l.buckets[key] == nil && len(l.buckets) >= 2*maxBuckets {
		key.sharers = 0
	}
	b := l.buckets[key]
	if b == nil {
		b = &bucket{rate: q.Rate, at: now}
		b.balance, l.buckets[key] = b.full(), b
	}
	b.advance(now)
	return q.Key, b
}

// follow takes up the newest table. A debt outlasts a change of rate, but not its quota.
func (l *Ledger) follow(now time.Time) {
	table := l.newest()
	if table == l.table {
		return
	}
	before := l.table
	l.table = table
	ended := func(key Key) bool { return table.entry(key).incarnation != before.entry(key).incarnation }
	for key, b := range l.buckets {
		if b.advance(now); ended(key.Key) {
			delete(l.buckets, key)
		} else {
			b.rate = table.entry(key.Key).rate
		}
	}
	maps.DeleteFunc(l.throttled, func(key Key, _ time.Duration) bool { return ended(key) })
}

func (l *Ledger) sweep(now time.Time) {
	if now.Sub(l.sweptAt) < sweepInterval {
		return
	}
	l.sweptAt = now
	maps.DeleteFunc(l.buckets, func(_ bucketKey, b *bucket) bool {
		b.advance(now)
		return b.unused()
	})
}
