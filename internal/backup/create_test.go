package backup

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/objectstest"
)

// smallSite is one broker, with a topic of two partitions.
func smallSite(t *testing.T, records int) *site {
	s := startSite(t, broker.ClusterConfig{Size: 1})
	brokertest.CreateTopic(t, s.addrs, "orders", 2, nil)
	s.write(t, "orders", 0, records, 1000)
	s.write(t, "orders", 1, records, 1000)
	return s
}

// moved returns options under which bytes counts the records that are read from the cluster.
func moved(bytes *int64) CreateOptions {
	return CreateOptions{Work: Work{Parallel: 1, Progress: func(p Progress) { *bytes = p.Bytes }}}
}

func TestASecondBackupReadsAndWritesOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	s, store := smallSite(t, 500), objectstest.Wrap(newMemory())
	s.create(t, store)
	first := store.Counts().BytesPut
	s.write(t, "orders", 0, 5, 1000)
	s.write(t, "orders", 1, 5, 1000)
	var read int64
	must(Create(t.Context(), s.own, store, moved(&read)))(t)
	if second := store.Counts().BytesPut - first; first < 1e6 || second > first*3/100 || read > first*3/100 {
		t.Errorf("the first backup wrote %d bytes, and the second read %d and wrote %d", first, read, second)
	}
}

func TestAnInterruptedCreateLeavesNoBackupAndItsWorkIsReused(t *testing.T) {
	t.Parallel()
	s := smallSite(t, 100)

	t.Run("a crash at each call", func(t *testing.T) {
		for n, crashed := 0, true; crashed; n++ {
			store := newMemory()
			_, err := Create(t.Context(), s.own, crashAt(store, n), CreateOptions{})
			var ids []string
			for _, b := range must(List(t.Context(), store, ""))(t) {
				if ids = append(ids, b.ID); err != nil && !strings.Contains(err.Error(), b.ID) {
					t.Errorf("backup %s exists, and the error does not say that it may: %v", b.ID, err)
				}
			}
			crashed = err != nil
			before := len(store.keys("/chunks/"))
			next := s.create(t, store)
			intact(t, store, append(ids, next.ID)...)
			if before >= 2 && next.Added > 20_000 {
				t.Errorf("after a crash at call %d that left %d chunks, the next backup wrote %d bytes", n, before, next.Added)
			}
		}
	})

	t.Run("a signal", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		store, puts := newMemory(), 0
		_, err := Create(ctx, s.own, &watched{Store: store, before: func(_ int, method, key string) error {
			if method == "Put" && strings.Contains(key, "/chunks/") {
				if puts++; puts == 2 {
					cancel()
				}
			}
			return nil
		}}, moved(new(int64)))
		if intact(t, store); !errors.Is(err, context.Canceled) || len(store.keys("/running/")) > 0 {
			t.Fatalf("got %v, and the leases %q", err, store.keys("/running/"))
		}
		var read int64
		next := must(Create(t.Context(), s.own, store, moved(&read)))(t)
		if intact(t, store, next.ID); read > next.Bytes*6/10 || len(store.keys("/unfinished/")) > 0 {
			t.Errorf("the next backup read %d of %d bytes, and left %q", read, next.Bytes, store.keys("/unfinished/"))
		}
	})

	t.Run("a faulty store", func(t *testing.T) {
		store := newMemory()
		faulty := objectstest.Wrap(store)
		faulty.Random(1, 0.04, objectstest.Down, objectstest.Throttle, objectstest.LoseReply, objectstest.Late, objectstest.Damage, objectstest.Short)
		for round, made := 0, 0; made < 8 || faulty.Counts().Faults < 40; round++ {
			s.write(t, "orders", 0, 1, 10)
			if _, err := Create(t.Context(), s.own, faulty, CreateOptions{}); err == nil {
				made++
			} else if round > 500 {
				t.Fatal(err)
			}
			must(faulty.ApplyLate())(t)
			store.age(leaseLapse)
			_, _ = Prune(t.Context(), faulty, PruneOptions{KeepLast: 2})
			var ids []string
			for _, b := range must(List(t.Context(), store, ""))(t) {
				ids = append(ids, b.ID)
			}
			if intact(t, store, ids...); len(ids) < min(made, 2) {
				t.Fatalf("%d backups were made, and the store has %q", made, ids)
			}
		}
	})

	t.Run("a topic is deleted", func(t *testing.T) {
		for _, stage := range []string{"Copying", "Finishing"} {
			name, deleted, store := fmt.Sprint("gone-", stage), false, newMemory()
			brokertest.CreateTopic(t, s.addrs, name, 1, nil)
			made := must(Create(t.Context(), s.own, store, CreateOptions{Work: Work{Progress: func(p Progress) {
				if p.Stage == stage && !deleted {
					deleted = s.DeleteTopic(t.Context(), name) == nil
				}
			}}}))(t)
			if intact(t, store, made.ID); !deleted || made.Topics != 1 {
				t.Errorf("a deletion while %s gave %+v", stage, made)
			}
		}
	})
}

func TestVerifyNamesDamageAndTheNextBackupMendsIt(t *testing.T) {
	t.Parallel()
	s, whole := smallSite(t, 10), newMemory()
	s.write(t, "orders", 1, 50, 1000)
	ids := []string{s.create(t, whole).ID}
	for range inlineChunks { // which gives partition 0 a page of chunks
		s.write(t, "orders", 0, 1, 10)
		ids = append(ids, s.create(t, whole).ID)
	}

	t.Run("any object", func(t *testing.T) {
		for _, key := range whole.keys("") {
			flipped, missing := whole.clone(), whole.clone()
			flipped.flipBit(key)
			stores := []*memory{flipped}
			if check(t, missing.Delete(t.Context(), key)); !strings.Contains(key, "/manifests/") {
				stores = append(stores, missing)
			}
			for _, store := range stores {
				damage := 0
				for _, v := range must(Verify(t.Context(), store, VerifyOptions{}))(t).Backups {
					damage += len(v.Damage)
				}
				if damage == 0 {
					t.Errorf("damage to %s was not found", key)
				}
			}
		}
	})

	t.Run("records", func(t *testing.T) {
		store := whole.clone()
		bad := store.keys("/chunks/")[0]
		store.flipBit(bad)
		verdicts := must(Verify(t.Context(), store, VerifyOptions{IDs: []string{ids[0], Latest}}))(t).Backups
		for _, v := range verdicts {
			if d := v.Damage; len(verdicts) != 2 || len(d) != 1 || d[0].Part != "orders-1" || !strings.Contains(d[0].Why, bad) {
				t.Errorf("got %+v", verdicts)
			}
		}
		all := append(ids[:len(ids):len(ids)], s.create(t, store).ID)
		intact(t, store, all...)
		pruned := must(Prune(t.Context(), store, PruneOptions{}))(t)
		if intact(t, store, all...); pruned.Chunks != 1 || len(store.keys(bad))+len(store.keys("/retired/")) > 0 {
			t.Errorf("got %+v, and the store has %q", pruned, store.keys(""))
		}
	})

	t.Run("a missing chunk stops a restore before it begins", func(t *testing.T) {
		store := whole.clone()
		check(t, store.Delete(t.Context(), store.keys("/chunks/")[0]))
		_, err := Restore(t.Context(), s.own, store, RestoreOptions{ID: Latest, Topics: map[string]string{"orders": "copy"}})
		refused(t, err, "orders-1: the backup is damaged")
		_, err = s.Topic(t.Context(), "copy")
		if !errors.Is(err, admin.ErrNotFound) {
			t.Errorf("the topic was made: %v", err)
		}
	})
}
