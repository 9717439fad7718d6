package chunks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"github.com/raftwood/raftwood/internal/storage/objects"
)

// Repository is the chunks below one prefix, as they were listed when it was opened, and those
// that it has stored since. It is safe for concurrent use.
type Repository struct {
	store   objects.Store
	prefix  string
	puts    singleflight.Group
	written atomic.Int64

	mu     sync.RWMutex
	copies map[Ref][]listed
}

// listed is a Copy without the Ref under which it is indexed.
type listed struct {
	nonce   nonce
	bytes   uint32
	retired bool
}

// Open lists the chunks below prefix, which ends in a slash. Its memory is about 100 bytes a chunk.
func Open(ctx context.Context, store objects.Store, prefix string) (*Repository, error) {
	// The notices are read first. One that has gone by then has had its copies deleted, or is withdrawn.
	retired, err := readNotices(ctx, store, prefix)
	if err != nil {
		return nil, err
	}
	r := &Repository{store: store, prefix: prefix, copies: map[Ref][]listed{}}
	for object, err := range store.List(ctx, prefix+chunksFolder, "") {
		if err != nil {
			return nil, fmt.Errorf("listing the chunks in %s: %w", store, err)
		}
		if c, ok := parseKey(prefix, object.Key); ok {
			r.copies[c.Ref] = append(r.copies[c.Ref], listed{c.nonce, uint32(min(object.Bytes, objects.MaxBytes)), retired[c]})
		}
	}
	return r, nil
}

// Written returns the number of bytes that Put has sent to the store.
func (r *Repository) Written() int64 { return r.written.Load() }

// Has implements Writer.
func (r *Repository) Has(ref Ref) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.ContainsFunc(r.copies[ref], func(l listed) bool { return !l.retired && l.bytes >= headerBytes })
}

// Exists reports whether a chunk has any copy, even one that no new backup may use.
func (r *Repository) Exists(ref Ref) bool { return len(r.copiesOf(ref)) > 0 }

// copiesOf returns a chunk's copies, the retired ones last.
func (r *Repository) copiesOf(ref Ref) []Copy {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var live, retired []Copy
	for _, l := range r.copies[ref] {
		if l.retired {
			retired = append(retired, Copy{ref, l.nonce})
		} else {
			live = append(live, Copy{ref, l.nonce})
		}
	}
	return append(live, retired...)
}

// Put implements Writer.
func (r *Repository) Put(ctx context.Context, data []byte) (Ref, error) {
	if len(data) > MaxBytes {
		return Ref{}, fmt.Errorf("a chunk has at most %d bytes, and not %d", MaxBytes, len(data))
	}
	ref := RefOf(data)
	_, err, _ := r.puts.Do(string(ref[:]), func() (any, error) {
		if r.Has(ref) {
			return nil, nil
		}
		c, object := newCopy(ref), encode(data)
		if err := r.store.Put(ctx, c.key(r.prefix), object); err != nil {
			return nil, fmt.Errorf("writing to %s: %w", r.store, err)
		}
		r.written.Add(int64(len(object)))
		r.mu.Lock()
		defer r.mu.Unlock()
		r.copies[ref] = append(r.copies[ref], listed{nonce: c.nonce, bytes: uint32(len(object))})
		return nil, nil
	})
	return ref, err
}

// Get implements Reader. Any intact copy will do, so a later backup that stores a damaged chunk
// again mends the earlier ones too.
func (r *Repository) Get(ctx context.Context, ref Ref) ([]byte, error) {
	err := fmt.Errorf("%w: chunk %s is missing", ErrDamaged, ref)
	for _, c := range r.copiesOf(ref) {
		var data []byte
		if data, err = r.read(ctx, c); !errors.Is(err, ErrDamaged) {
			return data, err
		}
	}
	return nil, err
}

// read returns the checked bytes of one copy. It reads a bad one twice, since the damage may have
// happened on the way, and then keeps this repository from reusing it.
func (r *Repository) read(ctx context.Context, c Copy) (data []byte, err error) {
	key := c.key(r.prefix)
	for range 2 {
		var object []byte
		if object, err = r.store.Get(ctx, key); errors.Is(err, objects.ErrNotFound) {
			err = errors.New("it is missing")
			break
		} else if err != nil {
			return nil, fmt.Errorf("reading %s from %s: %w", key, r.store, err)
		}
		if data, err = decode(object, c.Ref); err == nil {
			return data, nil
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, l := range r.copies[c.Ref] {
		if l.nonce == c.nonce {
			r.copies[c.Ref][i].retired = true
		}
	}
	return nil, fmt.Errorf("%w: %s: %w", ErrDamaged, key, err)
}
