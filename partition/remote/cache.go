package remote

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/storage/objects"
)

const (
	minIndexCacheBytes = 1 << 20
	// entryMemory is about what a cache entry takes beside its contents.
	entryMemory = 512

	// A cache runs at most maxLoads calls to the store, and reads ahead only with half of them.
	// At most maxWaitingLoads more wait for their turn or for memory.
	maxLoads        = 32
	maxWaitingLoads = 4096

	readAttempts = 3
	// failureTime is how long a failed load answers for its readers, before the next may start.
	failureTime = 500 * time.Millisecond
	// freshTime is how long a loaded entry is kept for its first reader. Otherwise readers that
	// want more than the cache holds could push out each other's blocks for ever.
	freshTime = time.Second
	// What is read ahead takes at most half the cache, and gives way to more after abandonedTime.
	abandonedTime = 10 * time.Second
)

var (
	readPause = notify.Backoff{Min: 20 * time.Millisecond, Max: time.Second}

	errBusy   = errors.New("too many reads wait for the object store")
	errNoRoom = errors.New("the cache of the object store is full of records that are still being sent")
	errClosed = errors.New("the broker is stopping")
)

// Loading is the error of a read that needs something from the store. The channel closes when that
// has arrived or failed, and the read must then be repeated.
type Loading <-chan struct{}

func (Loading) Error() string { return "the records are being loaded from the object store" }

// Missing is the error of a read whose object, with the offsets [First, End), is not in the store.
type Missing struct {
	First, End int64
	cause      error
}

func (m Missing) Error() string {
	return fmt.Sprintf("offsets %d to %d are missing: %v", m.First, m.End-1, m.cause)
}

func (m Missing) Unwrap() error { return m.cause }

// part is a range of an object: its index, or one of its blocks.
type part struct {
	prefix   string
	name     Name
	position int64
}

// load says how to get a part into the cache.
type load struct {
	part
	size   int
	memory int // of what decode returns, beside data
	decode func(data []byte) (any, error)
}

// entry is a part in the cache. Its fields need cache.mu, but value is constant once it is loaded.
type entry struct {
	part
	done   chan struct{} // closed when the load has ended
	loaded func()        // called after that, for the last reader that had to wait
	err    error
	value  any
	data   []byte
	memory int64

	place    *list.Element // in cache.order; nil unless the load has succeeded
	loadedAt time.Time
	pins     int
	awaited  bool // a reader has asked for it
	used     bool // a reader has had it
	ahead    int  // how many blocks to read ahead once it is asked for
}

// cache holds parts of objects within a budget, and loads each only once however many want it.
type cache struct {
	tier         *Tier
	budget       int64
	buffers      buffers
	hits, misses atomic.Int64

	mu               sync.Mutex
	entries          map[part]*entry
	order            list.List // the loaded entries, least recently used first
	memory           int64     // of those and of the running loads
	speculative      int64     // the part of memory that no reader has asked for yet
	running, waiting int
	// turn lets one waiting load at a time look for room, so that they start in order.
	turn  chan struct{}
	freed chan struct{} // holds one signal for that load
}

func newCache(t *Tier, budget int64) *cache {
	return &cache{tier: t, budget: budget, entries: map[part]*entry{}, turn: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
}

func (c *cache) bytes() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.memory
}

// get returns a pinned entry, or Loading. The first call for an entry also returns how far to read ahead.
func (c *cache) get(ld load, loaded func()) (_ *entry, ahead int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[ld.part]
	switch {
	case e == nil && c.waiting >= maxWaitingLoads:
		return nil, 0, errBusy
	case e == nil:
		c.misses.Add(1)
		e = c.newEntry(ld, 1)
		e.awaited = true
		start := c.awaitTurn
		if c.waiting++; c.waiting == 1 && c.admit(e) == nil {
			start = c.run
		}
		if !c.tier.spawn(func() { start(e, ld) }) {
			return nil, 0, errClosed
		}
		c.entries[ld.part] = e
	case e.err != nil:
		return nil, 0, e.err
	case e.used || !e.awaited:
		c.hits.Add(1)
	}
	c.endSpeculation(e)
	ahead, e.ahead = e.ahead, 0
	if e.place == nil {
		if loaded != nil { // a Census wakes nobody, and must not keep a fetch from being woken
			e.loaded = loaded
		}
		return nil, ahead, Loading(e.done)
	}
	e.pins++
	e.used = true
	c.order.MoveToBack(e.place)
	return e, ahead, nil
}

func (c *cache) newEntry(ld load, ahead int) *entry {
	return &entry{part: ld.part, done: make(chan struct{}), ahead: ahead, memory: int64(c.buffers.capacity(ld.size) + ld.memory + entryMemory)}
}

// endSpeculation is called when a reader asks for an entry, or the cache gives it up.
func (c *cache) endSpeculation(e *entry) {
	if !e.awaited {
		c.speculative -= e.memory
	}
	e.awaited = true
}

func (c *cache) unpin(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.pins--; e.pins == 0 {
		notify.Poke(c.freed)
	}
}

// prefetch starts a load if that takes nothing from the readers who wait. It returns the part's
// value if it is loaded already, and false if there is no room.
func (c *cache) prefetch(ld load, ahead int) (value any, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[ld.part]; e != nil {
		if !e.awaited || e.used {
			e.ahead = max(e.ahead, ahead)
		}
		return e.value, e.err == nil
	}
	e := c.newEntry(ld, ahead)
	if c.speculative+e.memory > c.budget/2 {
		c.dropAbandoned()
	}
	if c.waiting > 0 || c.running >= maxLoads/2 || c.speculative+e.memory > c.budget/2 {
		return nil, false
	}
	if !c.makeRoom(e.memory, false) || !c.tier.spawn(func() { c.run(e, ld) }) {
		return nil, false
	}
	c.entries[ld.part] = e
	c.running++
	c.memory += e.memory
	c.speculative += e.memory
	return nil, true
}

// dropAbandoned evicts what was read ahead for readers that have gone away.
func (c *cache) dropAbandoned() {
	for at := c.order.Front(); at != nil; {
		e := at.Value.(*entry)
		if at = at.Next(); !e.awaited && time.Since(e.loadedAt) > abandonedTime {
			c.evict(e)
		}
	}
}

func (c *cache) evict(e *entry) {
	c.endSpeculation(e)
	c.order.Remove(e.place)
	delete(c.entries, e.part)
	c.memory -= e.memory
	c.buffers.put(e.data)
}

// makeRoom evicts until so many bytes fit. A reader that waits may take the place of what was
// only read ahead, and may have a part larger than the budget if the cache holds nothing else.
func (c *cache) makeRoom(bytes int64, awaited bool) bool {
	for at := c.order.Front(); at != nil && c.memory+bytes > c.budget; {
		e := at.Value.(*entry)
		at = at.Next()
		if e.pins == 0 && (e.used || awaited && !e.awaited || time.Since(e.loadedAt) > freshTime) {
			c.evict(e)
		}
	}
	return c.memory+bytes <= c.budget || awaited && c.memory == 0
}

// awaitTurn runs a load that a reader waits for, once there is room.
func (c *cache) awaitTurn(e *entry, ld load) {
	ctx, cancel := context.WithTimeout(c.tier.ctx, c.tier.cfg.Timeout)
	defer cancel()
	err := errBusy
	select {
	case c.turn <- struct{}{}:
		for again := true; again; again = err != nil && notify.Sleep(ctx, freshTime/4, c.freed) {
			c.mu.Lock()
			err = c.admit(e)
			c.mu.Unlock()
		}
		<-c.turn
	case <-ctx.Done():
	}
	if err == nil {
		c.run(e, ld)
		return
	}
	c.mu.Lock()
	c.waiting--
	c.finish(e, err)
}

// admit counts a waiting load as running, if there is room. The caller holds mu.
func (c *cache) admit(e *entry) error {
	if c.running >= maxLoads {
		return errBusy
	}
	if !c.makeRoom(e.memory, true) {
		return errNoRoom
	}
	c.waiting--
	c.running++
	c.memory += e.memory
	return nil
}

func (c *cache) run(e *entry, ld load) {
	data, value, err := c.read(ld)
	c.mu.Lock()
	c.running--
	if err == nil {
		e.data, e.value, e.loadedAt, e.place = data, value, time.Now(), c.order.PushBack(e)
	} else {
		c.memory -= e.memory
	}
	notify.Poke(c.freed)
	c.finish(e, err)
}

// finish ends a load. The caller holds mu, which finish releases.
func (c *cache) finish(e *entry, err error) {
	if e.err = err; err != nil && !e.awaited {
		c.endSpeculation(e)
		delete(c.entries, e.part)
	} else if err != nil {
		time.AfterFunc(failureTime, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.entries, e.part)
		})
	}
	loaded := e.loaded
	e.loaded = nil
	close(e.done)
	c.mu.Unlock()
	if loaded != nil {
		loaded()
	}
}

// read gets a part from the store and checks it. It tries again after a failure or wrong bytes.
func (c *cache) read(ld load) (data []byte, value any, err error) {
	t, key := c.tier, ld.prefix+ld.name.String()
	for attempt := 1; ; attempt++ {
		data := c.buffers.get(ld.size)
		t.reads.Add(1)
		err = t.call(t.ctx, ld.size, func(ctx context.Context) error { return t.cfg.Store.ReadAt(ctx, key, data, ld.position) })
		if err == nil {
			t.readBytes.Add(int64(ld.size))
			if value, err = ld.decode(data); err == nil {
				return data, value, nil
			}
		}
		t.readErrors.Add(1)
		if errors.Is(err, errDamaged) {
			t.damaged.Add(1)
		}
		failure := fmt.Errorf("read %s from %s: %w", key, t.cfg.Store, err)
		if errors.Is(err, objects.ErrNotFound) {
			return nil, nil, Missing{ld.name.First, ld.name.End, failure}
		}
		if attempt == readAttempts || !notify.Sleep(t.ctx, readPause.Delay(attempt), nil) {
			return nil, nil, failure
		}
	}
}
