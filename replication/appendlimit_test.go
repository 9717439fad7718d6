package replication

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// crowd has many callers make calls of a length that may depend on how many are
// under way, and returns the most that were at once in its second half.
func crowd(q *appendLimiter, length func(underWay int) time.Duration) (most int) {
	var mu sync.Mutex
	var callers sync.WaitGroup
	underWay, began := 0, time.Now()
	for range 60 {
		callers.Go(func() {
			for time.Since(began) < 2*time.Second {
				slot := q.acquire(context.Background())
				mu.Lock()
				if underWay++; time.Since(began) > time.Second {
					most = max(most, underWay)
				}
				pause := length(underWay)
				mu.Unlock()
				time.Sleep(pause)
				mu.Lock()
				underWay--
				mu.Unlock()
				slot.release(true)
			}
		})
	}
	callers.Wait()
	return most
}

func TestAppendSlotsWidenForADistantPeerButNotForABusyOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		busy := func(underWay int) time.Duration { return time.Duration(underWay) * slotUnit }
		distant := func(int) time.Duration { return 10 * slotUnit }
		q := &appendLimiter{least: 4, syncTime: syncsTake(0)}
		if most := crowd(q, busy); most != 4 {
			t.Errorf("a busy peer had %d calls at once, not 4", most)
		}
		for range 50 {
			slot := q.acquire(t.Context())
			time.Sleep(distant(1))
			slot.release(true)
		}
		if most := crowd(q, distant); most != 40 {
			t.Errorf("a peer that became ten times as distant had %d calls at once, not 40", most)
		}
		if q.taken != 0 || q.waiting.Len() != 0 {
			t.Errorf("%d slots are still taken, and %d awaited", q.taken, q.waiting.Len())
		}
	})
}

func TestAppendSlotsComeInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &appendLimiter{least: 1, syncTime: syncsTake(0)}
		held, order := q.acquire(t.Context()), make(chan int, 5)
		for i := range cap(order) {
			go func() {
				defer q.acquire(t.Context()).release(false)
				order <- i
			}()
			synctest.Wait()
		}
		held.release(false)
		for want := range cap(order) {
			if got := <-order; got != want {
				t.Fatalf("caller %d had slot %d", got, want)
			}
		}
	})
}

func TestAHungCallHoldsUpOthersOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &appendLimiter{least: 1, syncTime: syncsTake(0)}
		q.acquire(t.Context())
		began := time.Now()
		q.acquire(t.Context()).release(false)
		if waited := time.Since(began); waited != slotTimeout {
			t.Errorf("waited %v", waited)
		}
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		q.acquire(ended).release(false)
		if waited := time.Since(began); waited != slotTimeout || q.taken != 1 {
			t.Errorf("after a cancelled wait, %v have passed and %d slots are taken", waited, q.taken)
		}
	})
}

func syncsTake(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

func TestADiskThatHasBecomeSlowGetsMoreSlots(t *testing.T) {
	q := &appendLimiter{least: 6, quickest: slotUnit / 2, syncTime: syncsTake(4 * slotUnit)}
	if got := q.limit(); got != 24 {
		t.Errorf("there are %d slots", got)
	}
}
