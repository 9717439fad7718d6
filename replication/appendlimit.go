package replication

import (
	"container/list"
	"context"
	"runtime"
	"sync"
	"time"
)

const (
	// slotsPerCore is how many synced appends a core can keep going when each takes slotUnit. A slower
	// peer or disk gets more slots, in proportion.
	slotsPerCore = 3
	slotUnit     = 2 * time.Millisecond
	// slotTimeout bounds the wait for a slot, so that calls that hang cannot stop the others.
	slotTimeout = 500 * time.Millisecond
)

// appendLimiter limits the synced appends in flight to one peer. More of them would only queue for the
// cores or the disk, each with few entries. A group that queues here instead goes on gathering entries,
// and sends them all for the price of one sync.
type appendLimiter struct {
	least int
	// syncTime is how long this broker's disk takes to sync. Peers usually have the same kind of disk, so
	// it reveals a slowdown even while constant load keeps quickest from rising.
	syncTime func() time.Duration

	mu      sync.Mutex
	taken   int
	waiting list.List // of chan struct{}, oldest first
	// quickest is the duration of the fastest call. Only a call that ran alone can raise it, so load does
	// not.
	quickest time.Duration
}

// appendSlot permits one append in flight. It must be released.
type appendSlot struct {
	limiter *appendLimiter
	began   time.Time
	first   bool // no other slot was held when it was acquired
}

func (p *peerCalls) appendLimiterFor(node int32) *appendLimiter {
	known, ok := p.appendLimiters.Load(node)
	if !ok {
		known, _ = p.appendLimiters.LoadOrStore(node, &appendLimiter{least: slotsPerCore * runtime.GOMAXPROCS(0), syncTime: p.syncTime})
	}
	return known.(*appendLimiter)
}

func (q *appendLimiter) limit() int {
	return q.least * max(1, int(max(q.quickest, q.syncTime())/slotUnit))
}

// acquire waits for a slot. After slotTimeout, or when ctx ends, it exceeds the limit instead.
func (q *appendLimiter) acquire(ctx context.Context) appendSlot {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.taken < q.limit() {
		q.taken++
		return appendSlot{limiter: q, began: time.Now(), first: q.taken == 1}
	}
	given := make(chan struct{}, 1)
	place := q.waiting.PushBack(given)
	q.mu.Unlock()
	select {
	case <-given:
	case <-time.After(slotTimeout):
	case <-ctx.Done():
	}
	q.mu.Lock()
	if place.Value != nil {
		q.admit(place)
	}
	return appendSlot{limiter: q, began: time.Now()}
}

func (q *appendLimiter) admit(place *list.Element) {
	q.taken++
	q.waiting.Remove(place).(chan struct{}) <- struct{}{}
	place.Value = nil
}

// release frees the slot. synced says that the call appended entries, so that its duration counts.
func (t appendSlot) release(synced bool) {
	q := t.limiter
	if q == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	switch took := time.Since(t.began); {
	case !synced:
	case q.quickest == 0 || took < q.quickest:
		q.quickest = took
	case t.first && q.taken == 1:
		q.quickest = min(took, q.quickest+q.quickest/16)
	}
	for q.taken--; q.taken < q.limit() && q.waiting.Len() > 0; {
		q.admit(q.waiting.Front())
	}
}

// awaitAppendSlot holds back a live append of count entries after prev, if it will be synced.
// It returns a new count, which includes the entries that have come meanwhile.
func (t *leaderTerm) awaitAppendSlot(f *follower, prev uint64, count int) (appendSlot, int) {
	r := t.r
	if count == 0 || r.cfg.Storage != RecordLog || r.settings.Load().WriteCaching || f.inBacklog(prev+1) {
		return appendSlot{}, count
	}
	slot := r.host.peers.appendLimiterFor(f.node).acquire(t.ctx)
	asked, last := prev+uint64(count), r.raft.lastIndex()
	// Stop at the entries that were synced for another follower, which need no second sync.
	if synced := r.store.Bounds().SyncedIndex; synced > asked {
		last = min(last, synced-1)
	}
	return slot, int(max(asked, min(last, prev+maxBatchEntries)) - prev)
}
