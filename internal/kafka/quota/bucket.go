package quota

import (
	"container/list"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
)

const (
	// Burst is for how long an unused quota is saved up.
	Burst = time.Second
	// maxRequestDebt is for how long CPU time is owed. Some requests are served in spite of a debt,
	// which could otherwise grow for ever.
	maxRequestDebt = 10 * time.Second
	// maxDelay fits a response's throttle time.
	maxDelay = 24 * time.Hour
)

// A bucket is the token bucket of the clients that share a quota. It can go into debt, since a
// request may be larger than the burst, and some costs are known only afterwards.
type bucket struct {
	rate    float64
	balance float64
	earned  float64 // ever, whether or not it was saved
	at      time.Time

	waiters list.List // of *waiter, oldest first
	queued  float64   // the sum of their amounts
}

type waiter struct {
	amount float64
	wake   chan struct{}
	// due is the bucket's earnings by which it has paid what it owed when this waiter came
	// first. Later charges do not move it, so they cannot starve the waiter.
	due float64
}

func (b *bucket) full() float64 { return b.rate * Burst.Seconds() }

func (b *bucket) advance(now time.Time) {
	gain := b.rate * now.Sub(b.at).Seconds()
	b.balance, b.earned, b.at = min(b.balance+gain, b.full()), b.earned+gain, now
}

// unused reports whether a new bucket would be the same.
func (b *bucket) unused() bool { return b.balance >= b.full() && b.waiters.Len() == 0 }

func (b *bucket) charge(kind Kind, amount float64) {
	b.balance = min(b.balance-amount, b.full())
	if kind == Request {
		b.balance = max(b.balance, -b.rate*maxRequestDebt.Seconds())
	}
	if first := b.waiters.Front(); first != nil && amount < 0 {
		notify.Poke(first.Value.(*waiter).wake)
	}
}

// timeToEarn is 0 for an amount that takes under a nanosecond.
func (b *bucket) timeToEarn(amount float64) time.Duration {
	return time.Duration(min(max(amount, 0)/b.rate, maxDelay.Seconds()) * float64(time.Second))
}

func (b *bucket) join(w *waiter) *list.Element {
	b.queued += w.amount
	w.due = b.earned - b.balance
	return b.waiters.PushBack(w)
}

func (b *bucket) leave(place *list.Element) {
	wasFirst := place == b.waiters.Front()
	b.queued -= b.waiters.Remove(place).(*waiter).amount
	if first := b.waiters.Front(); first == nil {
		b.queued = 0 // without rounding errors
	} else if w := first.Value.(*waiter); wasFirst {
		w.due = b.earned - b.balance
		notify.Poke(w.wake)
	}
}

// untilTurn returns how long a waiter has yet to wait, as far as is known.
func (b *bucket) untilTurn(place *list.Element) time.Duration {
	if place != b.waiters.Front() {
		return maxDelay
	}
	return b.timeToEarn(min(place.Value.(*waiter).due-b.earned, -b.balance))
}
