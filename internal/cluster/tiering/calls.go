package tiering

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/raftwood/raftwood/internal/storage/objects"
)

var errListingStalled = fmt.Errorf("a listing made no progress for %v", callTimeout)

// list is the store's List, with a limit on the wait for each item. It fails on a key that is out
// of order or lacks the prefix, so that a faulty store cannot mislead its caller or hold it in a loop.
func (k *Keeper) list(ctx context.Context, prefix, after string) iter.Seq2[objects.Object, error] {
	return func(yield func(objects.Object, error) bool) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		stall := time.AfterFunc(callTimeout, func() { cancel(errListingStalled) })
		defer stall.Stop()
		last := after
		for object, err := range k.cfg.Store.List(ctx, prefix, after) {
			stall.Stop()
			if ctx.Err() != nil {
				err = context.Cause(ctx)
			} else if err == nil && (object.Key <= last || !strings.HasPrefix(object.Key, prefix)) {
				err = fmt.Errorf("the listing of %s has %.200q after %.200q", prefix, object.Key, last)
			}
			if !yield(object, err) || err != nil {
				return
			}
			last = object.Key
			stall.Reset(callTimeout)
		}
	}
}

func (k *Keeper) put(ctx context.Context, key, text string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := k.cfg.Store.Put(ctx, key, []byte(text)); err != nil {
		return fmt.Errorf("cannot write to the object store %v: %w", k.cfg.Store, err)
	}
	return nil
}

func (k *Keeper) delete(ctx context.Context, keys ...string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return k.cfg.Store.Delete(ctx, keys...)
}
