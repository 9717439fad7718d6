package backup

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/backup/chunks"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/storage/objects"
)

// plant stores a backup of some age that has one chunk of its own, and one that all share.
func plant(t *testing.T, store objects.Store, cluster string, age time.Duration) *manifest {
	started := time.Now().Add(-age)
	m := &manifest{Format: formats.Backup, Summary: Summary{ID: newID(started), Cluster: cluster, Started: started}}
	repo := must(chunks.Open(t.Context(), store, prefixOf(cluster)))(t)
	m.State = []chunks.Ref{must(repo.Put(t.Context(), []byte("shared")))(t), must(repo.Put(t.Context(), []byte(m.ID)))(t)}
	check(t, putManifest(t.Context(), store, manifestKey(cluster, m.ID), m))
	return m
}

func TestPruneKeepsWhatItsRulesSay(t *testing.T) {
	const day = 24 * time.Hour
	whole := newMemory()
	var ids []string
	for _, days := range []time.Duration{30, 20, 10, 5} {
		ids = append(ids, plant(t, whole, "a", days*day).ID)
	}
	for _, c := range []struct {
		opts PruneOptions
		kept []string
	}{
		{PruneOptions{}, ids},
		{PruneOptions{KeepLast: 2}, ids[2:]},
		{PruneOptions{KeepWithin: 21 * day}, ids[1:]},
		{PruneOptions{KeepWithin: day}, ids[3:]},
		{PruneOptions{KeepLast: 3, KeepWithin: day}, ids[1:]},
		{PruneOptions{KeepLast: 1, KeepWithin: 11 * day}, ids[2:]},
		{PruneOptions{IDs: []string{ids[0], Latest}}, ids[1:3]},
	} {
		store, dry := whole.clone(), c.opts
		dry.DryRun = true
		foreseen := must(Prune(t.Context(), store, dry))(t)
		intact(t, store, ids...)
		got := must(Prune(t.Context(), store, c.opts))(t)
		intact(t, store, c.kept...)
		if fmt.Sprint(got) != fmt.Sprint(foreseen) || got.Chunks != len(ids)-len(c.kept) || len(store.keys("")) != 2*len(c.kept)+1 {
			t.Errorf("%+v gave %+v, after a dry run gave %+v, and left %q", c.opts, got, foreseen, store.keys(""))
		}
	}
	for why, opts := range map[string]PruneOptions{
		"not both":              {IDs: ids[:1], KeepLast: 1},
		"negative":              {KeepLast: -1},
		`no backup "yesterday"`: {IDs: []string{ids[0], "yesterday"}},
		`cluster "b"`:           {Cluster: "b", KeepLast: 1},
	} {
		_, err := Prune(t.Context(), whole, opts)
		refused(t, err, why)
		intact(t, whole, ids...)
	}
}

func TestClustersThatShareAStoreArePrunedApart(t *testing.T) {
	store := newMemory()
	var ids []string
	for _, cluster := range []string{"a-b", "a"} { // in the order of their keys
		ids = append(ids, plant(t, store, cluster, time.Hour).ID, plant(t, store, cluster, 0).ID)
	}
	foreign := []string{"tiered/a/notes", "backups/notes", "backups/a/chunks/notes", "backups/a/manifests/notes"}
	for _, key := range foreign {
		check(t, store.Put(t.Context(), key, nil))
	}
	for _, opts := range []PruneOptions{{KeepLast: 1}, {IDs: []string{Latest}}} {
		if _, err := Prune(t.Context(), store, opts); !errors.Is(err, ErrSeveralClusters) {
			t.Errorf("%+v gave %v", opts, err)
		}
	}
	must(Prune(t.Context(), store, PruneOptions{Cluster: "a", KeepLast: 1}))(t)
	intact(t, store, ids[0], ids[1], ids[3])
	must(Prune(t.Context(), store, PruneOptions{AllClusters: true, KeepLast: 1}))(t)
	if intact(t, store, ids[1], ids[3]); len(store.keys("notes")) != len(foreign) {
		t.Errorf("of the objects of others, only %q are left", store.keys("notes"))
	}
}

func TestABackupThatCannotBeReadKeepsAllChunks(t *testing.T) {
	for why, spoil := range map[string]func(*memory, *manifest){
		"does not match its checksum": func(store *memory, m *manifest) { store.flipBit(manifestKey("a", m.ID)) },
		`has format 2, from release "v9"`: func(store *memory, m *manifest) {
			m.Format, m.Release = formats.Backup+1, "v9"
			check(t, putManifest(t.Context(), store, manifestKey("a", m.ID), m))
		},
		"is missing": func(store *memory, m *manifest) {
			m.Table = []chunks.Ref{{}}
			check(t, putManifest(t.Context(), store, manifestKey("a", m.ID), m))
		},
	} {
		store := newMemory()
		old, good, bad := plant(t, store, "a", 2*time.Hour), plant(t, store, "a", time.Hour), plant(t, store, "a", 0)
		spoil(store, bad)
		_, err := Restore(t.Context(), nil, store, RestoreOptions{ID: Latest})
		if err == nil || why != "is missing" && !strings.Contains(err.Error(), why) {
			t.Errorf("a restore gave %v, want %q", err, why)
		}
		_, err = Prune(t.Context(), store, PruneOptions{IDs: []string{old.ID}})
		if refused(t, err, why); len(store.keys("/chunks/")) != 4 {
			t.Errorf("%s: only %q are left", why, store.keys("/chunks/"))
		}
		must(Prune(t.Context(), store, PruneOptions{IDs: []string{bad.ID}}))(t)
		if intact(t, store, good.ID); len(store.keys("/chunks/")) != 2 {
			t.Errorf("%s: %q are left", why, store.keys("/chunks/"))
		}
	}
}

func TestAPruneMayCrashAtAnyCall(t *testing.T) {
	whole := newMemory()
	ids := []string{plant(t, whole, "a", 2*time.Hour).ID, plant(t, whole, "a", time.Hour).ID, plant(t, whole, "a", 0).ID}
	for n, crashed := 0, true; crashed; n++ {
		store := whole.clone()
		result, err := Prune(t.Context(), crashAt(store, n), PruneOptions{KeepLast: 1})
		crashed = err != nil
		intact(t, store, ids[len(result.Removed):]...)
		store.age(leaseLapse)
		must(Prune(t.Context(), store, PruneOptions{KeepLast: 1}))(t)
		if intact(t, store, ids[2]); len(store.keys("")) != 3 {
			t.Errorf("after a crash at call %d, the next prune left %q", n, store.keys(""))
		}
	}
}

func TestPruneBreaksNoBackupThatIsBeingMadeOrRestored(t *testing.T) {
	t.Parallel()
	s, whole := smallSite(t, 3), newMemory()
	old := s.create(t, whole).ID
	// The prune frees just the chunks that the create wants to reuse.
	prune := func(store objects.Store) error {
		_, err := Prune(t.Context(), store, PruneOptions{IDs: []string{old}})
		return err
	}
	var made Created
	create := func(store objects.Store) (err error) {
		made, err = Create(t.Context(), s.own, store, CreateOptions{})
		return err
	}

	t.Run("a create within a prune", func(t *testing.T) {
		// The create gets some way, the prune ends, and then the create does.
		for _, createCalls := range []int{6, 1000} {
			for n, paused := 0, true; paused; n++ {
				store := whole.clone()
				var finishPrune func() error
				paused, finishPrune = pauseAt(store, n, prune)
				_, finishCreate := pauseAt(store, createCalls, create)
				check(t, errors.Join(finishPrune(), finishCreate()))
				intact(t, store, made.ID)
			}
		}
	})

	t.Run("a prune within a create", func(t *testing.T) {
		for n, paused := 0, true; paused; n++ {
			store := whole.clone()
			var finish func() error
			paused, finish = pauseAt(store, n, create)
			check(t, errors.Join(prune(store), finish()))
			intact(t, store, made.ID)
		}
	})

	t.Run("a create that sleeps past its lease", func(t *testing.T) {
		lapses := 0
		for n, paused := 0, true; paused; n++ {
			store := whole.clone()
			var finish func() error
			paused, finish = pauseAt(store, n, create)
			store.age(leaseLapse)
			check(t, prune(store))
			if err := finish(); err == nil {
				intact(t, store, made.ID)
			} else {
				lapses++
				intact(t, store)
			}
		}
		if lapses == 0 {
			t.Error("no create noticed")
		}
	})

	t.Run("a restore", func(t *testing.T) {
		store := whole.clone()
		var notes []string
		must(Restore(t.Context(), s.own, store, RestoreOptions{ID: old, Topics: map[string]string{"orders": "copy"}, Work: Work{Progress: func(Progress) {
			if notes == nil {
				pruned, err := Prune(t.Context(), store, PruneOptions{IDs: []string{old}})
				notes = append(pruned.Notes, fmt.Sprint(err))
			}
		}}}))(t)
		if intact(t, store, old); !slices.Equal(s.read(t, "copy"), s.read(t, "orders")) || !strings.Contains(notes[0], "being restored") {
			t.Errorf("the prune said %q, and the copy is %q", notes, s.read(t, "copy"))
		}
	})
}

func TestTheRulesGiveUpNoBackupForADoubtfulOne(t *testing.T) {
	ctx := t.Context()
	for name, doubtful := range map[string]func(*memory) *manifest{
		"a chunk is missing": func(store *memory) *manifest {
			m := plant(t, store, "a", 0)
			check(t, store.Delete(ctx, store.keys(m.State[1].String())...))
			return m
		},
		"verify has found damage": func(store *memory) *manifest {
			m := plant(t, store, "a", 0)
			store.flipBit(store.keys(m.State[1].String())[0])
			must(Verify(ctx, store, VerifyOptions{}))(t)
			return m
		},
		"its create may yet withdraw it": func(store *memory) *manifest {
			m := plant(t, store, "a", 0)
			must(takeLease(ctx, store, "a", creating, m.ID))(t).stop()
			return m
		},
		"its clock was a year ahead": func(store *memory) *manifest { return plant(t, store, "a", -365*24*time.Hour) },
	} {
		for _, opts := range []PruneOptions{{KeepLast: 1}, {KeepWithin: time.Minute}} {
			store := newMemory()
			old, good, bad := plant(t, store, "a", 2*time.Hour), plant(t, store, "a", time.Hour), doubtful(store)
			got := must(Prune(ctx, store, opts))(t)
			if len(got.Removed) != 1 || got.Removed[0].ID != old.ID || !strings.Contains(fmt.Sprint(got.Notes), bad.ID) {
				t.Errorf("%s: %+v gave %+v", name, opts, got)
			} else if v := must(Verify(ctx, store, VerifyOptions{IDs: []string{good.ID}}))(t); len(v.Backups[0].Damage) > 0 {
				t.Errorf("%s: %+v left %+v", name, opts, v)
			}
		}
	}
}

func TestADamagedBackupGoesOnceSoundOnesFollowIt(t *testing.T) {
	store := newMemory()
	bad, good := plant(t, store, "a", time.Hour), plant(t, store, "a", 0)
	check(t, store.Delete(t.Context(), store.keys(bad.State[1].String())...))
	must(Prune(t.Context(), store, PruneOptions{KeepLast: 1}))(t)
	intact(t, store, good.ID)
}

func TestAClockThatIsAheadAgesNoBackup(t *testing.T) {
	const year = 365 * 24 * time.Hour
	store := newMemory()
	store.age(-year)
	ids := []string{plant(t, store, "a", year+time.Hour).ID, plant(t, store, "a", year).ID}
	must(Prune(t.Context(), store, PruneOptions{KeepWithin: 24 * time.Hour}))(t)
	intact(t, store, ids...)
}

func TestABackupFromTheFutureIsNotTakenForTheLatest(t *testing.T) {
	store := newMemory()
	plant(t, store, "a", 0)
	ahead := plant(t, store, "a", -24*time.Hour)
	_, err := Verify(t.Context(), store, VerifyOptions{IDs: []string{Latest}})
	refused(t, err, ahead.ID+" is dated in the future")
}

func TestARestoreDoesNotBeginOnChunksThatAreAboutToGo(t *testing.T) {
	store := newMemory()
	id := plant(t, store, "a", 0).ID
	// The prune gets as far as its first deletion of a chunk before the restore's lease is written.
	pruned := false
	slow := &watched{Store: store, before: func(_ int, method, _ string) error {
		if method == "Put" && !pruned {
			pruned = true
			_, err := Prune(t.Context(), &watched{Store: store, before: func(_ int, method, key string) error {
				if method == "Delete" && strings.Contains(key, "/chunks/") {
					return errors.New("under way")
				}
				return nil
			}}, PruneOptions{IDs: []string{id}})
			refused(t, err, "under way")
		}
		return nil
	}}
	_, err := Restore(t.Context(), nil, slow, RestoreOptions{ID: id})
	refused(t, err, "has just been pruned")
}
