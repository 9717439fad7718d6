package wire

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// allowance is what each connection may hold outside the budget, so that
// heartbeats and other small requests never wait.
const allowance = 16 << 10

var errTooSlow = errors.New("it was slow, and held memory that others were waiting for")

// A budget bounds the memory held by requests. Connections take it piecemeal,
// as their bytes arrive, and wait their turn when it runs out.
//
// Two rules keep the queue moving. Half-read requests could fill the budget
// and wait on each other, so one of them at a time may finish from a reserve
// that holds any request. And while anyone waits, slow connections are closed
// until they hold no more than half of the budget, and not the reserve.
type budget struct {
	limit, reserve int
	stallTimeout   time.Duration

	mu        sync.Mutex
	used      int
	debtors   map[*account]struct{} // those above their allowance
	waiters   []*waiter
	privilege *account // may draw on the reserve
	policing  bool     // a call of police is due
}

type waiter struct {
	account *account
	bytes   int
	granted chan struct{}
}

// An account is one connection's share of a budget. Only one goroutine takes
// from it.
type account struct {
	budget *budget
	holder holder
	held   int // guarded by budget.mu
}

type holder interface {
	// stalledFor returns how long the present wait on the peer has lasted.
	stalledFor() time.Duration
	// evict makes the holder give everything back soon. It does not block.
	evict(cause error)
}

func newBudget(limit, reserve int, stallTimeout time.Duration) *budget {
	return &budget{limit: limit, reserve: reserve, stallTimeout: stallTimeout, debtors: make(map[*account]struct{})}
}

// take blocks until the account may hold that many more bytes.
func (a *account) take(ctx context.Context, bytes int) error {
	b := a.budget
	b.mu.Lock()
	if a.held+bytes <= allowance || (len(b.waiters) == 0 || b.privilege == a) && b.fits(a, bytes) {
		b.adjust(a, bytes)
		b.mu.Unlock()
		return nil
	}
	w := &waiter{account: a, bytes: bytes, granted: make(chan struct{})}
	if b.privilege == a {
		b.waiters = slices.Insert(b.waiters, 0, w)
	} else {
		b.waiters = append(b.waiters, w)
	}
	b.grant()
	b.policeLater()
	b.mu.Unlock()

	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiters = slices.DeleteFunc(b.waiters, func(other *waiter) bool { return other == w })
	b.grant()
	return context.Cause(ctx) // giveAll returns a grant that came too late
}

// takeSpare takes bytes only if the budget is then still half empty.
func (a *account) takeSpare(bytes int) bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiters) > 0 || b.used+bytes > b.limit/2 {
		return false
	}
	b.adjust(a, bytes)
	return true
}

// complete says that the request being read needs no more, and gives back what
// it took in excess.
func (a *account) complete(excess int) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.adjust(a, -excess)
	if b.privilege == a {
		b.privilege = nil
	}
	b.grant()
}

func (a *account) give(bytes int) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.adjust(a, -bytes)
	b.grant()
}

// giveAll gives everything back, once nothing else uses the account.
func (a *account) giveAll() {
	a.budget.mu.Lock()
	held := a.held
	a.budget.mu.Unlock()
	a.complete(held)
}

func debt(held int) int { return max(held-allowance, 0) }

func (b *budget) fits(a *account, bytes int) bool {
	room := b.limit - b.used
	if b.privilege == a {
		room += b.reserve
	}
	return debt(a.held+bytes)-debt(a.held) <= room
}

func (b *budget) adjust(a *account, bytes int) {
	before, after := debt(a.held), debt(a.held+bytes)
	a.held += bytes
	b.used += after - before
	if before == 0 && after > 0 {
		b.debtors[a] = struct{}{}
	} else if before > 0 && after == 0 {
		delete(b.debtors, a)
	}
}

// grant serves waiters in order, for as long as they fit.
func (b *budget) grant() {
	for len(b.waiters) > 0 {
		w := b.waiters[0]
		if b.privilege == nil && !b.fits(w.account, w.bytes) {
			b.privilege = w.account
		}
		if !b.fits(w.account, w.bytes) {
			return
		}
		b.adjust(w.account, w.bytes)
		b.waiters[0] = nil
		b.waiters = b.waiters[1:]
		close(w.granted)
	}
}

func (b *budget) policeLater() {
	if len(b.waiters) > 0 && !b.policing {
		b.policing = true
		time.AfterFunc(b.stallTimeout/8, b.police)
	}
}

// police evicts the slow connections that stand in the way of waiters, largest first.
func (b *budget) police() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.policing = false
	if len(b.waiters) == 0 {
		return
	}
	defer b.policeLater()

	var slow []*account
	held := 0
	for a := range b.debtors {
		if a.holder.stalledFor() >= b.stallTimeout {
			slow = append(slow, a)
			held += debt(a.held)
		}
	}
	slices.SortFunc(slow, func(x, y *account) int { return cmp.Compare(y.held, x.held) })
	for _, a := range slow {
		if held <= b.limit/2 {
			break
		}
		a.holder.evict(errTooSlow)
		held -= debt(a.held)
	}
	if a := b.privilege; a != nil && a.holder.stalledFor() >= b.stallTimeout {
		a.holder.evict(errTooSlow)
	}
}
