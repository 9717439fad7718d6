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
	notices []notice

	mu      sync.RWMutex
	copies  map[Ref][]listed
	damaged []Copy // found by read, and in no notice yet
}

// listed is a Copy without the Ref under which it is indexed.
type listed struct {
	nonce   nonce
	bytes   uint32
	retired bool
	suspect bool // an unreadable notice may have retired it
}

func (l listed) usable() bool { return !l.retired && !l.suspect && l.bytes >= headerBytes }

// Open lists the chunks below prefix, which ends in a slash. Its memory is about 130 bytes a chunk.
func Open(ctx context.Context, store objects.Store, prefix string) (*Repository, error) {
	// The notices are read first. One that has gone by then has had its copies deleted, or is withdrawn.
	notices, err := readNotices(ctx, store, prefix)
	if err != nil {
		return nil, err
	}
	retired, suspect := map[Copy]bool{}, false
	for _, n := range notices {
		suspect = suspect || n.unreadable
		for _, c := range n.copies {
			retired[c] = true
		}
	}
	r := &Repository{store: store, prefix: prefix, notices: notices, copies: map[Ref][]listed{}}
	for object, err := range store.List(ctx, prefix+chunksFolder, "") {
		if err != nil {
			return nil, fmt.Errorf("listing the chunks in %s: %w", store, err)
		}
		if c, ok := parseKey(prefix, object.Key); ok {
			r.copies[c.ref] = append(r.copies[c.ref], listed{c.nonce, uint32(min(object.Bytes, objects.MaxBytes)), retired[c], suspect})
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
	return slices.ContainsFunc(r.copies[ref], listed.usable)
}

// Stored returns the size in the store of a chunk's first copy, and whether it has one.
func (r *Repository) Stored(ref Ref) (bytes int64, ok bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if copies := r.copies[ref]; len(copies) > 0 {
		return int64(copies[0].bytes), true
	}
	return 0, false
}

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

// read returns the checked bytes of one copy, and keeps this repository from reusing a damaged one.
func (r *Repository) read(ctx context.Context, c Copy) ([]byte, error) {
	data, err := readObject(ctx, r.store, c.key(r.prefix), c.ref)
	if errors.Is(err, ErrDamaged) {
		r.mu.Lock()
		defer r.mu.Unlock()
		for i, l := range r.copies[c.ref] {
			if l.nonce == c.nonce && !l.retired {
				r.copies[c.ref][i].retired, r.damaged = true, append(r.damaged, c)
			}
		}
	}
	return data, err
}
