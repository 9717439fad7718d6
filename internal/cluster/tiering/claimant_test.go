package tiering_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/partition/remote"
	"github.com/raftwood/raftwood/test/rig/objectstest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

const otherStore = "is not the cluster's object store"

func TestPrivateFoldersAreNotUsed(t *testing.T) {
	t.Parallel()
	stores := []*objectstest.Store{objectstest.New(t), objectstest.New(t), objectstest.New(t)}
	f := newFleet(t, stores[0], stores[1], stores[2]).start()
	f.create("orders", 3)
	f.write("orders", 2)
	for id := range int32(3) {
		f.awaitProblem(id+1, "only 1 of the 3 brokers")
	}
	expectUntouched := func() {
		t.Helper()
		f.await("orders", "the problem", func(p admin.PartitionReport) bool { return p.Tiered.Problem != "" })
		if p := f.tiered("orders").Tiered; p.End != nil || p.LocalStart != 0 || len(stores[2].Keys(t, f.prefix("orders"))) > 0 {
			t.Fatalf("a private folder was used: %+v", p)
		}
	}
	expectUntouched()

	f.restartWith(2, stores[0])
	f.awaitProblem(3, otherStore)
	expectUntouched()

	f.restartWith(3, nil)
	f.awaitProblem(3, "has no object store")

	f.restartWith(3, stores[0])
	f.awaitEviction("orders")
	f.awaitStatus("no problem", func(r admin.TieringReport) bool { return len(r.Problems) == 0 && !r.Kept })
	f.expectRecords("orders", 0)
}

func TestAFolderIsNotUsedOnceMostBrokersLackIt(t *testing.T) {
	t.Parallel()
	first := objectstest.New(t)
	f := newFleet(t, first)
	f.configs[0].Peers[1] = proctest.ReserveAddr(t)
	f.start().create("orders")
	f.fill("orders", 1)

	f.join(objectstest.New(t))
	f.awaitProblem(1, "only 1 of the 2 brokers")
	f.write("orders", 1)
	checks := first.Counts().Lists
	wait.For(t, "further checks", func() bool { return first.Counts().Lists > checks+10 })
	if p := f.tiered("orders").Tiered; *p.End != 1 || p.LocalStart != 1 {
		t.Fatalf("with a folder that only one broker has, the partition is at %+v", p)
	}

	f.restartWith(2, first)
	f.awaitEviction("orders")
	f.expectRecords("orders", 0)
}

func TestChangingStores(t *testing.T) {
	t.Parallel()
	first, second := objectstest.New(t), objectstest.New(t)
	f := newFleet(t, first).start()
	f.create("orders")
	f.fill("orders", 2)
	f.configure("orders", "local.retention.bytes=1000000")
	f.write("orders", 1)
	f.await("orders", "the upload", func(p admin.PartitionReport) bool { return *p.Tiered.End == 3 })
	orders := f.prefix("orders")

	// The second store has the objects, garbage too, but not the claim.
	f.deleteRecords("orders", 1)
	f.stop()
	copyStore(t, first, second)
	must(t, second.Inner.Delete(t.Context(), slices.DeleteFunc(second.Keys(t, ""), func(key string) bool { return slices.Contains(first.Keys(t, orders), key) })...))
	f.restartWith(1, second)
	f.awaitProblem(1, otherStore)
	f.configure("orders", "local.retention.bytes=1")
	f.write("orders", 1)
	checks := second.Counts().Lists
	wait.For(t, "as many checks as take three graces", func() bool { return second.Counts().Lists > checks+60 })
	if calls, p := second.Counts(), f.tiered("orders").Tiered; calls.Puts+calls.Deletes > 0 || p.LocalStart != 2 {
		t.Fatalf("with another store, the broker made the calls %+v, and its partition is at %+v", calls, p)
	}

	// It becomes a faithful copy.
	copyStore(t, first, second)
	f.awaitEviction("orders")
	f.expectRecords("orders", 1)
	f.awaitKept(false)

	// It is emptied during an upload, which then must not count.
	release := second.Inject(objectstest.Rule{Fault: objectstest.Hold, Ops: objectstest.Put})
	f.write("orders", 1)
	wait.For(t, "the upload", func() bool { return second.Counts().Blocked > 0 })
	must(t, second.Inner.Delete(t.Context(), second.Keys(t, "")...))
	f.awaitProblem(1, otherStore)
	checks = second.Counts().Lists
	release()
	wait.For(t, "further checks", func() bool { return second.Counts().Lists > checks+10 })
	if p := f.tiered("orders").Tiered; *p.End != 4 || p.LocalStart != 4 {
		t.Fatalf("with an emptied store, the partition is at %+v", p)
	}

	// Without tiered topics, the cluster takes any store.
	f.deleteTopic("orders")
	f.create("orders")
	f.fill("orders", 1)
	f.expectRecords("orders", 0)
}

func TestACopyAndItsOriginalDoNotHarmEachOther(t *testing.T) {
	t.Parallel()
	for name, unseen := range map[string]bool{"copied folder": false, "snapshot of the disk": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := objectstest.New(t)
			original, copied := newFleet(t, store).start(), newFleet(t, store)
			for _, topic := range []string{"orders", "clicks"} {
				original.create(topic)
				original.fill(topic, 3)
			}
			orders, clicks := original.prefix("orders"), original.prefix("clicks")
			shared := slices.Concat(store.Keys(t, orders), store.Keys(t, clicks))
			original.stop()
			copied.configs[0].Dir, copied.written = copyFolder(t, original.configs[0].Dir, unseen), maps.Clone(original.written)

			// A copy that knows what it is leaves the objects of a stopped original alone.
			if unseen {
				original.start()
			}
			copied.start().deleteTopic("clicks")
			copied.awaitKept(true)
			copied.awaitSweep(store)
			original.start().awaitKept(true)

			// Each writes the same offsets or later ones, and drops what the other needs.
			copied.fill("orders", 2)
			original.fill("orders", 3)
			original.deleteRecords("orders", 6)
			original.awaitSweep(store)
			copied.awaitSweep(store)
			expectObjects(t, store, shared)
			copied.expectRecords("orders", 0)
			original.expectRecords("clicks", 0)

			original.stop()
			copied.reclaim()
			awaitObjects(t, store, clicks, 0)
			copied.restartWith(1, store)
			copied.expectRecords("orders", 0)
		})
	}
}

func TestARunningClusterMarksItsOwnerAsSharedWhenACopyStarts(t *testing.T) {
	t.Parallel()
	store := objectstest.New(t)
	f := newFleet(t, store).start()
	f.create("orders")
	f.fill("orders", 2)
	keys := store.Keys(t, f.prefix("orders"))
	first := parse(t, keys[0])
	claims := fmt.Sprintf("%sclaims/%016x/", remote.ClusterPrefix(first.Cluster), first.Name.Owner)

	// The copy's claim appears while the sweeper is between its listing and its deletion.
	release := store.Inject(objectstest.Rule{Fault: objectstest.Hold, Ops: objectstest.List, Key: claims})
	wait.For(t, "a check to be held", func() bool { return store.Counts().Blocked == 1 })
	f.deleteRecords("orders", 2)
	wait.For(t, "the sweeper to be held", func() bool { return store.Counts().Blocked == 2 })
	must(t, store.Inner.Put(t.Context(), fmt.Sprintf("%s%020d-COPY", claims, 9), nil))
	release()

	f.awaitKept(true)
	f.awaitSweep(store)
	expectObjects(t, store, append(keys, claims+"shared"))
}

func TestARollbackKeepsTheObjectsOfAForgottenTopic(t *testing.T) {
	t.Parallel()
	store := objectstest.New(t)
	f := newFleet(t, store).start()
	f.create("orders")
	f.fill("orders", 1)
	f.stop()
	snapshot := copyFolder(t, f.configs[0].Dir, true)
	f.start().create("forgotten")
	f.fill("forgotten", 2)
	forgotten := f.prefix("forgotten")
	f.stop()

	f.configs[0].Dir = snapshot
	f.start().awaitKept(true)
	f.awaitSweep(store)
	if keys := store.Keys(t, forgotten); len(keys) != 2 {
		t.Fatalf("the forgotten topic has the objects %q", keys)
	}
	f.reclaim()
	awaitObjects(t, store, forgotten, 0)
	f.expectRecords("orders", 0)
}

func TestARecoveryKeepsTheObjectsOfLostRecords(t *testing.T) {
	t.Parallel()
	store := objectstest.New(t)
	f := newFleet(t, store, store, store).start()
	f.create("orders", 2)
	f.fill("orders", 2)
	keys := store.Keys(t, f.prefix("orders"))
	f.stop(2, 3)
	f.with(func(cl *kgo.Client) {
		wait.For(t, "the recovery", func() bool {
			plan, err := admin.Wrap(cl).PlanRecovery(f.ctx(), 2, 3)
			return err == nil && admin.Wrap(cl).Recover(f.ctx(), plan) == nil
		})
	})
	f.awaitKept(true)
	f.awaitSweep(store)
	expectObjects(t, store, keys)
}
