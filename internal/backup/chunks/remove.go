package chunks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	deleteBatch     = 1000
	withdrawTimeout = 10 * time.Second
)

// Garbage is the copies that a prune may remove.
type Garbage struct {
	Copies []Copy
	Bytes  int64
}

// Garbage returns the copies of chunks that are not needed, and the retired copies of needed
// chunks that have an intact copy in use.
func (r *Repository) Garbage(ctx context.Context, needed func(Ref) bool) (Garbage, error) {
	var g Garbage
	add := func(ref Ref, l listed) {
		g.Copies, g.Bytes = append(g.Copies, Copy{ref, l.nonce}), g.Bytes+int64(l.bytes)
	}
	replaced := map[Ref][]listed{}
	r.mu.RLock()
	for ref, copies := range r.copies {
		if !needed(ref) {
			for _, l := range copies {
				add(ref, l)
			}
		} else if slices.ContainsFunc(copies, listed.usable) && slices.ContainsFunc(copies, func(l listed) bool { return l.retired }) {
			replaced[ref] = slices.Clone(copies)
		}
	}
	r.mu.RUnlock()

	for ref, copies := range replaced {
		inUse := copies[slices.IndexFunc(copies, listed.usable)]
		if _, err := r.read(ctx, Copy{ref, inUse.nonce}); errors.Is(err, ErrDamaged) {
			continue
		} else if err != nil {
			return Garbage{}, err
		}
		for _, l := range copies {
			if l.retired {
				add(ref, l)
			}
		}
	}
	return g, nil
}

// Remove deletes garbage. It first retires it, so that no backup that begins later relies on it.
// Then it calls confirm, which must fail if one that began earlier might. The notices stay until
// their copies are known to be gone, since a Delete that has failed may still take effect.
// The repository must not be used afterwards.
func (r *Repository) Remove(ctx context.Context, g Garbage, confirm func() error) error {
	spent, err := r.retire(ctx, g.Copies)
	if err == nil {
		err = confirm()
	}
	if err != nil {
		// Notices that stay only make the next backup larger.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTimeout)
		defer cancel()
		_ = r.delete(ctx, spent)
		return err
	}

	gone := make(map[Copy]bool, len(g.Copies))
	for some := range slices.Chunk(g.Copies, deleteBatch) {
		keys := make([]string, len(some))
		for i, c := range some {
			keys[i], gone[c] = c.key(r.prefix), true
		}
		if err := r.delete(ctx, keys); err != nil {
			return err
		}
	}
	for _, n := range r.notices {
		if !slices.ContainsFunc(n.copies, func(c Copy) bool { return !gone[c] && slices.Contains(r.copiesOf(c.ref), c) }) {
			spent = append(spent, n.key)
		}
	}
	return r.delete(ctx, spent)
}

func (r *Repository) delete(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	if err := r.store.Delete(ctx, keys...); err != nil {
		return fmt.Errorf("deleting from %s: %w", r.store, err)
	}
	return nil
}
