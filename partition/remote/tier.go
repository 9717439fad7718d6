// Package remote keeps the older records of partitions in an object store: the format of the
// objects, the catalog that lists them, and a broker's uploads and cached reads.
//
// It decides nothing about when to upload or evict, which is up to a partition's leader. No read
// waits for the store: one that lacks something starts to load it, and returns Loading. The format
// and the crash argument are in docs/internals/tiering.md.
//
// This package is not supported API, and may change in any release.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/base/capacity"
	"github.com/raftwood/raftwood/internal/storage/objects"
)

const (
	defaultCacheBytes  = 128 << 20
	defaultObjectBytes = 16 << 20
	maxObjectBytes     = 32 << 20
	defaultUploadAfter = time.Minute
	defaultTimeout     = 15 * time.Second
	defaultFanout      = 32

	// A call has Config.Timeout, and as much again for each timeoutBytes that it moves.
	timeoutBytes = 4 << 20
	// maxStuckCalls bounds the calls that have outlived their deadline, as those to a hung file
	// system do. Each holds a goroutine and a buffer.
	maxStuckCalls = 16
	// cancelGrace is how long a cancelled call has to return before it counts as stuck.
	cancelGrace = 250 * time.Millisecond
)

// Config says how a broker uses its store. Zero values stand for the defaults.
type Config struct {
	Store objects.Store
	// CacheBytes bounds the memory for reads. The default is 128 MiB, or less where memory is short.
	CacheBytes int64
	// ObjectBytes is how much a partition collects for one object: 16 MiB by default, 32 at most.
	ObjectBytes int
	// UploadAfter is how long a record waits for its object to fill. The default is a minute.
	UploadAfter time.Duration
	// Timeout is the deadline of a small call to the store, and of a reader's wait. The default is 15 s.
	Timeout time.Duration
	// Fanout is the number of items in an index page: 32 by default, from 2 to 256.
	Fanout int
}

func (c Config) withDefaults() Config {
	c.CacheBytes = cmp.Or(max(c.CacheBytes, 0), capacity.Process().Buffers(defaultCacheBytes))
	c.ObjectBytes = min(cmp.Or(max(c.ObjectBytes, 0), defaultObjectBytes), maxObjectBytes)
	c.UploadAfter = cmp.Or(max(c.UploadAfter, 0), defaultUploadAfter)
	c.Timeout = cmp.Or(max(c.Timeout, 0), defaultTimeout)
	c.Fanout = min(max(cmp.Or(c.Fanout, defaultFanout), 2), maxFanout)
	return c
}

// Tier is what all the partitions of a broker share: the store, the caches, and the limits on
// uploads. It is safe for concurrent use.
type Tier struct {
	cfg Config
	// Blocks have a cache of their own, so that they never push out the indexes that lead to them.
	blocks, indexes *cache

	uploadBytes    int64
	uploadMemory   *semaphore.Weighted
	uploadFailures atomic.Int64 // in a row, of any partitions
	objectBuffers  buffers

	stuck atomic.Int64

	uploads, uploadedBytes, uploadErrors  atomic.Int64
	reads, readBytes, readErrors, damaged atomic.Int64

	ctx     context.Context
	cancel  context.CancelFunc
	closing sync.RWMutex // keeps running from growing once Close waits
	running sync.WaitGroup
}

// New returns a broker's Tier. It does not call the store.
func New(cfg Config) *Tier {
	t := &Tier{cfg: cfg.withDefaults(), uploadBytes: capacity.Process().Buffers(maxUploadBytes)}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.uploadMemory = semaphore.NewWeighted(t.uploadBytes)
	t.objectBuffers.size = t.cfg.ObjectBytes + t.cfg.ObjectBytes/64
	t.indexes = newCache(t, max(t.cfg.CacheBytes/8, minIndexCacheBytes))
	t.blocks = newCache(t, t.cfg.CacheBytes-t.cfg.CacheBytes/8)
	t.blocks.buffers.size = t.blockBytes() + t.blockBytes()/64
	return t
}

// Close ends all uploads and loads. It does not wait for a call that ignores its context.
func (t *Tier) Close() {
	t.closing.Lock()
	t.cancel()
	t.closing.Unlock()
	t.running.Wait()
}

// Stats count a broker's calls to the store since it started, and the use of its cache.
type Stats struct {
	Uploads, UploadedBytes, UploadErrors int64
	Reads, ReadBytes, ReadErrors         int64
	// Damaged counts the reads whose bytes were wrong. ReadErrors includes them.
	Damaged int64
	// A hit finds a block in memory or being read ahead, and a miss has to load it.
	CacheHits, CacheMisses int64
	// CacheBytes is the memory now in use.
	CacheBytes int64
}

// Stats returns the current figures.
func (t *Tier) Stats() Stats {
	return Stats{
		Uploads: t.uploads.Load(), UploadedBytes: t.uploadedBytes.Load(), UploadErrors: t.uploadErrors.Load(),
		Reads: t.reads.Load(), ReadBytes: t.readBytes.Load(), ReadErrors: t.readErrors.Load(), Damaged: t.damaged.Load(),
		CacheHits: t.blocks.hits.Load(), CacheMisses: t.blocks.misses.Load(),
		CacheBytes: t.blocks.bytes() + t.indexes.bytes(),
	}
}

// spawn runs work in a goroutine that Close waits for. It is false once the Tier is closed.
func (t *Tier) spawn(work func()) bool {
	t.closing.RLock()
	defer t.closing.RUnlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.running.Go(work)
	return true
}

var errStuck = fmt.Errorf("%d calls to the store have not returned", maxStuckCalls)

// call runs one call to the store that moves so many bytes. It returns by the deadline even if the
// store does not, so after an error the call's buffer must never be used again.
func (t *Tier) call(ctx context.Context, bytes int, do func(context.Context) error) error {
	if t.stuck.Load() >= maxStuckCalls {
		return errStuck
	}
	timeout := t.cfg.Timeout * time.Duration(1+bytes/timeoutBytes)
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result, abandoned := make(chan error), make(chan struct{})
	go func() {
		select {
		case result <- do(limited):
		case <-abandoned:
			t.stuck.Add(-1)
		}
	}()
	var err error
	select {
	case err = <-result:
	case <-limited.Done():
		select {
		case err = <-result:
		case <-time.After(cancelGrace):
			t.stuck.Add(1)
			close(abandoned)
			err = limited.Err()
		}
	}
	if err != nil && ctx.Err() == nil && errors.Is(limited.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("the store did not answer within %v: %w", timeout, err)
	}
	return err
}

// Log is one partition's part of the store.
type Log struct {
	tier   *Tier
	prefix string
	owner  func() (uint64, error)
	loaded func()
}

// Log returns the objects below a Prefix. owner must not block. It returns the number that goes
// into the names of new objects, or the reason why this broker must neither upload nor evict now.
func (t *Tier) Log(prefix string, owner func() (uint64, error)) *Log {
	return &Log{tier: t, prefix: prefix, owner: owner}
}

// Notifying returns the same Log, but one that calls loaded whenever a Loading from it has ended.
func (l Log) Notifying(loaded func()) *Log {
	l.loaded = loaded
	return &l
}

// Config returns the Tier's configuration, with the defaults filled in.
func (l *Log) Config() Config { return l.tier.cfg }

// Owner returns the owner of new objects, or why there must be no upload or eviction now.
func (l *Log) Owner() (uint64, error) { return l.owner() }

// Go runs work in the background, with a context that ends when done or the Tier is closed. It is
// false if the Tier is closed already.
func (l *Log) Go(done <-chan struct{}, work func(context.Context)) bool {
	return l.tier.spawn(func() {
		ctx, cancel := context.WithCancel(l.tier.ctx)
		defer cancel()
		go func() {
			select {
			case <-done:
				cancel()
			case <-ctx.Done():
			}
		}()
		work(ctx)
	})
}

// buffers reuses the buffers of about one size, which would otherwise keep the garbage collector busy.
type buffers struct {
	size int
	pool sync.Pool
}

// capacity returns the memory that get takes for n bytes.
func (b *buffers) capacity(n int) int {
	if n > b.size/2 && n <= b.size {
		return b.size
	}
	return n
}

// get returns n bytes with any contents.
func (b *buffers) get(n int) []byte {
	if b.capacity(n) == b.size {
		if reused, ok := b.pool.Get().(*[]byte); ok {
			return (*reused)[:n]
		}
	}
	return make([]byte, n, b.capacity(n))
}

func (b *buffers) put(buffer []byte) {
	if b.size > 0 && cap(buffer) == b.size {
		b.pool.Put(&buffer)
	}
}
