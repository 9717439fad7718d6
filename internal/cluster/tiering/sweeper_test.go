package tiering_test

import (
	"context"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/partition/remote"
	"github.com/raftwood/raftwood/test/rig/objectstest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// listCounter counts the listings of one prefix.
type listCounter struct {
	objects.Store
	prefix atomic.Pointer[string]
	lists  atomic.Int32
}

func (c *listCounter) List(ctx context.Context, prefix, after string) iter.Seq2[objects.Object, error] {
	if watched := c.prefix.Load(); watched != nil && strings.HasPrefix(prefix, *watched) {
		c.lists.Add(1)
	}
	return c.Store.List(ctx, prefix, after)
}

func parse(t *testing.T, key string) remote.Key {
	t.Helper()
	parsed, ok := remote.ParseKey(key)
	if !ok {
		t.Fatalf("%s is no object of a partition", key)
	}
	return parsed
}

func TestGarbageIsRemoved(t *testing.T) {
	t.Parallel()
	store := objectstest.New(t)
	counter := &listCounter{Store: store}
	f := newFleet(t, counter, counter, counter).start()
	if calls := store.Counts().Calls(); calls != 0 {
		t.Fatalf("a cluster without a tiered topic made %d calls to the store", calls)
	}
	f.create("orders")
	f.fill("orders", 12)
	orders := f.prefix("orders")
	run := func(name string, test func(t *testing.T)) {
		outer := f.t
		defer func() { f.t = outer }()
		if !t.Run(name, func(t *testing.T) { f.t = t; test(t) }) {
			t.FailNow()
		}
	}

	run("below the log start, after the grace", func(t *testing.T) {
		wait.For(t, "an index page", func() bool {
			return slices.ContainsFunc(store.Keys(t, orders), func(key string) bool { return parse(t, key).Name.Level > 0 })
		})
		for _, start := range []int64{3, 7} {
			began := time.Now()
			f.deleteRecords("orders", start)
			wait.For(t, "the removal", func() bool { return parse(t, store.Keys(t, orders)[0]).Name.End > start })
			if took := time.Since(began); took < grace {
				t.Fatalf("objects were removed after %v", took)
			}
		}
	})

	run("uploads that can no longer be recorded, and no others", func(t *testing.T) {
		keys := store.Keys(t, orders)
		unrecorded := parse(t, keys[len(keys)-1])
		unrecorded.Name.Sum, unrecorded.Name.Level, unrecorded.Name.First, unrecorded.Name.End = 1, 0, 12, 14
		underWay, foreign := unrecorded, unrecorded
		underWay.Name.Serial += 1000
		foreign.Name.Owner++
		others := []string{underWay.String(), foreign.String(), orders + "0/notes.txt"}
		for _, key := range append(others, unrecorded.String()) {
			must(t, store.Inner.Put(t.Context(), key, []byte("left behind")))
		}
		f.fill("orders", 1)
		wait.For(t, "the removal", func() bool { return !slices.Contains(store.Keys(t, orders), unrecorded.String()) })
		expectObjects(t, store, append(keys, others...))
		must(t, store.Inner.Delete(t.Context(), others...))
	})

	run("an idle partition is not listed", func(t *testing.T) {
		counter.prefix.Store(&orders)
		wait.For(t, "rounds without a listing", func() bool { // an election would cause one
			counter.lists.Store(0)
			f.awaitSweep(store)
			return counter.lists.Load() == 0
		})
	})

	run("a topic that is no longer tiered, through a failing store", func(t *testing.T) {
		f.create("clicks")
		f.fill("clicks", 3)
		store.Inject(objectstest.Rule{Fault: objectstest.Short, Ops: objectstest.List, Key: f.prefix("clicks"), Times: 1})
		store.Inject(objectstest.Rule{Fault: objectstest.Throttle, Ops: objectstest.Delete, Times: 1})
		f.configure("clicks", "remote.storage.enable=false", "remote.log.delete.on.disable=true")
		awaitObjects(t, store, f.prefix("clicks"), 0)
	})

	run("a topic that is deleted while the store hangs, after a restart", func(t *testing.T) {
		f.create("views")
		f.fill("views", 2)
		views := f.prefix("views")
		heal := store.Fail(objectstest.Hang)
		wait.For(t, "the brokers' checks to hang", func() bool { return store.Counts().Blocked >= 3 })
		f.deleteTopic("views")
		began := time.Now()
		if f.stop(); time.Since(began) > 20*time.Second {
			t.Error("the brokers waited for their calls to time out")
		}
		heal()
		f.start().create("views")
		f.fill("views", 1)
		awaitObjects(t, store, views, 0)
		f.expectRecords("views", 0)
	})

	f.expectRecords("orders", 7) // the restart has emptied the caches
	f.awaitKept(false)
}
