package chunks

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/raftwood/raftwood/internal/storage/objects"
)

const (
	noticesFolder = "retired/"
	noticeCopies  = 10_000 // the most that one notice names
)

// A notice retires copies that are damaged or about to be deleted: a backup that begins later does
// not rely on them. It is stored like a chunk, with one copy's name on each line.
type notice struct {
	key        string
	copies     []Copy
	unreadable bool
}

func readNotices(ctx context.Context, store objects.Store, prefix string) (notices []notice, err error) {
	for object, err := range store.List(ctx, prefix+noticesFolder, "") {
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", store, err)
		}
		self, ok := parseName(path.Base(object.Key))
		if !ok {
			continue
		}
		text, err := readObject(ctx, store, object.Key, self.ref)
		if errors.Is(err, objects.ErrNotFound) {
			continue
		} else if err != nil && !errors.Is(err, ErrDamaged) {
			return nil, err
		}
		n := notice{key: object.Key, unreadable: err != nil}
		for name := range strings.FieldsSeq(string(text)) {
			if c, ok := parseName(name); ok {
				n.copies = append(n.copies, c)
			}
		}
		notices = append(notices, n)
	}
	return notices, nil
}

// retire writes notices for copies. It returns their keys, on failure too.
func (r *Repository) retire(ctx context.Context, copies []Copy) (keys []string, err error) {
	for some := range slices.Chunk(copies, noticeCopies) {
		var text []byte
		for _, c := range some {
			text = append(append(text, c.name()...), '\n')
		}
		key := r.prefix + noticesFolder + newCopy(RefOf(text)).name()
		keys = append(keys, key)
		if err := r.store.Put(ctx, key, encode(text)); err != nil {
			return keys, fmt.Errorf("writing to %s: %w", r.store, err)
		}
	}
	return keys, nil
}

// RetireDamaged records which copies Get has found damaged, so that the next backup stores their
// chunks again.
func (r *Repository) RetireDamaged(ctx context.Context) error {
	r.mu.Lock()
	damaged := r.damaged
	r.damaged = nil
	r.mu.Unlock()
	_, err := r.retire(ctx, damaged)
	return err
}
