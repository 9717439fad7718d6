package replication_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// snapshotFS is a disk whose files seem to keep their birth when they are restored, as
// they do in a block-level snapshot.
type snapshotFS struct{ vfs.FS }

func (snapshotFS) Birth(string) (uint64, error) { return 1, nil }

func onSnapshots(cfg *replication.Config) { cfg.FS = snapshotFS{vfs.OS} }

type restorable struct{ cachingCluster }

func startRestorable(t *testing.T, n int, adjust ...func(*replication.Config)) restorable {
	c := newCluster(t, n, replication.RecordLog, adjust...)
	c.config.Gap = func(log.Entry) []byte { return []byte(gapValue) }
	c.openAll()
	c.awaitLeader(1)
	c.write(10)
	c.converge()
	return restorable{cachingCluster{cluster: c}}
}

func (c restorable) open(id int32) {
	c.cluster.open(id)
	if err := c.Host(id).Reconciled(); err != nil {
		c.t.Fatal(err)
	}
}

func (c restorable) restart(ids ...int32) {
	for _, id := range ids {
		c.Restart(id)
		c.open(id)
	}
}

func (c restorable) stop(ids ...int32) {
	for _, id := range ids {
		c.Stop(id)
	}
}

// backUp copies the folders, whether or not their hosts run. The function that it returns
// stops the hosts and puts the copies back.
func (c restorable) backUp(ids ...int32) (restore func()) {
	copies := map[int32]string{}
	for _, id := range ids {
		for copies[id] == "" {
			to := c.t.TempDir()
			if err := os.CopyFS(to, os.DirFS(c.Dir(id))); err == nil {
				copies[id] = to
			} else if !errors.Is(err, fs.ErrNotExist) { // a witness has been replaced
				c.t.Fatal(err)
			}
		}
	}
	return func() {
		for id, from := range copies {
			c.Wipe(id)
			if err := os.CopyFS(c.Dir(id), os.DirFS(from)); err != nil {
				c.t.Fatal(err)
			}
		}
	}
}

func (c restorable) awaitClean() {
	for _, g := range c.groups {
		wait.For(c.t, "the replicas to be clean", func() bool { return !replication.IsUnclean(g) })
	}
}

func TestARestoredFolderCountsForNothingUntilItHasCaughtUp(t *testing.T) {
	for _, hot := range []bool{false, true} {
		t.Run(fmt.Sprint("hot ", hot), func(t *testing.T) {
			t.Parallel()
			hosttest.OnVirtualTime(t, func(t *testing.T) {
				c := startRestorable(t, 3)
				if !hot {
					c.Stop(1)
				}
				restore := c.backUp(1)
				if !hot {
					c.restart(1)
				}
				c.Stop(3)
				c.write(60, 1, 2)
				c.Stop(2)
				restore()
				c.restart(1, 3)
				c.expectNoLeader(1, 3)
				c.restart(1) // which must not make it forget
				c.expectNoLeader(1, 3)

				c.restart(2)
				c.write(5)
				c.converge()
				c.awaitClean()
				c.Stop(2)
				c.write(5, 1, 3)
			})
		})
	}
}

// For all that hosts 2 and 3 can tell, host 2 has been removed, and 1 and 4 have then committed alone.
func TestARestoredVoterOfFourElectsNobodyWhileAnotherIsDown(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := startRestorable(t, 4)
		restore := c.backUp(4)
		c.stop(1, 2, 3)
		restore()
		c.restart(2, 3, 4)
		// A winner could not serve yet, but its entry would outrank those of host 1.
		ends := func() uint64 { return c.groups[2].Log().Bounds().NextIndex + c.groups[3].Log().Bounds().NextIndex }
		before := ends()
		never(t, 3*electionsTime, "a leader was elected", func() bool { return ends() != before })

		c.restart(1)
		c.write(5)
		c.converge()
	})
}

func TestARestoredFollowerHelpsNoLeaderToCommit(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := startRestorable(t, 3)
		restore := c.backUp(2)
		c.write(5)
		c.Stop(3)
		restore()
		c.restart(2)
		never(t, electionsTime, "it followed a leader that could not prove itself current", func() bool { return len(c.machines[2].applied()) > 10 })
		c.restart(3)
		c.write(5)
		c.converge()
	})
}

func TestTwoRestoredFoldersGoOnFromANewerThird(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := startRestorable(t, 3, func(cfg *replication.Config) { replication.SetCacheTimes(cfg, time.Millisecond, 0) })
		restore := c.backUp(1, 2)
		c.write(60)
		c.converge()
		c.Stop(3)
		restore()
		c.restart(1, 2)
		c.expectNoLeader(1, 2)
		c.restart(3)
		c.written = append(c.written, gapValue) // 1 and 2 may have committed more without 3
		c.write(5)
		c.converge()
	})
}

func TestAWholeClusterStartsFromItsCopies(t *testing.T) {
	for n := 1; n <= 3; n++ {
		for _, hot := range []bool{false, true} {
			t.Run(fmt.Sprint(n, " hosts, hot ", hot), func(t *testing.T) {
				t.Parallel()
				c := startRestorable(t, n)
				if !hot {
					c.stop(c.IDs()...)
				}
				restore, kept := c.backUp(c.IDs()...), slices.Clone(c.written)
				if hot {
					kept = append(kept, gapValue)
				} else {
					c.restart(c.IDs()...)
				}
				c.write(20)
				restore()
				c.restart(c.IDs()...)
				c.written = kept
				c.write(5)
				c.converge()
			})
		}
	}
}

// slowWitnessFS takes a while to tell when a file was created.
type slowWitnessFS struct{ vfs.FS }

func (f slowWitnessFS) Birth(path string) (uint64, error) {
	time.Sleep(time.Second)
	return f.FS.Birth(path)
}

func TestACopyOfANewFolderIsKnownAsOne(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := startRestorable(t, 1, func(cfg *replication.Config) { cfg.FS = slowWitnessFS{vfs.OS} })
		restore, kept := c.backUp(1), append(slices.Clone(c.written), gapValue)
		c.write(1)
		restore()
		c.restart(1)
		c.written = kept
		c.write(1)
		c.converge()
	})
}

func TestARestoredFolderDoesNotFoundAGroupThatItHasForgotten(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := restorable{cachingCluster{cluster: newCluster(t, 3, replication.RecordLog)}}
		if err := replication.RenewHistory(c.Host(1)); err != nil {
			t.Fatal(err)
		}
		restore := c.backUp(1)
		c.openAll()
		c.Stop(3)
		c.write(10, 1, 2)
		c.Stop(2)
		restore()
		c.restart(1)
		c.restart(1, 3)
		c.expectNoLeader(1, 3)
		c.restart(2)
		c.converge()
	})
}

func TestAPeerRemembersThatAFolderWasFurther(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := startRestorable(t, 3, onSnapshots)
		c.Stop(1)
		restore := c.backUp(1)
		c.restart(1)
		c.Stop(3)
		c.write(60, 1, 2)
		c.Stop(2)
		restore()
		c.restart(3, 1)
		c.expectNoLeader(1, 3)
		c.restart(2)
		c.converge()
	})
}

// rollBackUnseen leaves 60 committed values on host 2 alone, and has 1 and 3 go on without them.
func (c restorable) rollBackUnseen(meanwhile func()) (lost map[int64]string) {
	c.stop(3, 1)
	restore := c.backUp(1)
	c.restart(1)
	meanwhile()
	c.write(60, 1, 2)
	c.converge(1, 2)
	lost = c.stored(2)
	c.stop(2, 1)
	restore()
	c.restart(1, 3)
	c.written = c.written[:10]
	c.write(80, 1, 3)
	c.converge(1, 3)
	return lost
}

func TestARollbackThatNobodySawDiscardsNothingSilently(t *testing.T) {
	for name, elections := range map[string]int{"in the same term": 0, "in later terms": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startRestorable(t, 3, onSnapshots)
			lost := c.rollBackUnseen(func() {
				for range elections {
					c.leader(1, 2)
					c.restart(1, 2)
				}
			})
			before := slices.Clone(c.written)
			c.restart(2)
			diverged := c.awaitDiverged(2)
			if d := diverged[0]; len(diverged) != 1 || d.Name != "list" || d.From != 10 || d.To != 70 {
				t.Errorf("got %+v, want offsets 10 up to 70", diverged)
			}
			// Host 2 also tells host 1 of its rollback, which may cost a gap.
			c.written = c.machines[c.leader()].applied()
			c.write(5)
			c.converge()
			if !slices.Equal(c.written[:len(before)], before) {
				t.Errorf("the majority had %v, and now has %v", before, c.written)
			}

			kept, err := log.Open(log.Config{Dir: filepath.Join(diverged[0].Folder, "log"), ReadOnly: true})
			if err != nil {
				t.Fatal(err)
			}
			defer kept.Close()
			if got := valuesOf(t, kept); !maps.Equal(got, lost) {
				t.Errorf("the folder holds %v, want %v", got, lost)
			}
		})
	}
}

func (c restorable) awaitDiverged(id int32) (diverged []replication.Diverged) {
	c.t.Helper()
	wait.For(c.t, "the replica to be set aside", func() bool {
		caughtUp := len(c.machines[id].applied()) >= len(c.written)
		if diverged, _ = c.Host(id).Diverged(); caughtUp && len(diverged) == 0 {
			c.t.Fatalf("host %d has caught up, and set nothing aside", id)
		}
		return len(diverged) > 0
	})
	return diverged
}

func TestASnapshotReplacesNoCommittedEntrySilently(t *testing.T) {
	t.Run("of the same term", func(t *testing.T) { replaceByACopy(t, 0) })
	t.Run("of later terms", func(t *testing.T) { replaceByACopy(t, 3) })
}

func replaceByACopy(t *testing.T, elections int) {
	t.Parallel()
	c := startRestorable(t, 3, onSnapshots)
	c.rollBackUnseen(func() {
		for range elections {
			c.leader(1, 2)
			c.restart(1, 2)
		}
	})
	for range 6 { // or host 2's term would cause an election, and so an append
		c.restart(1, 3)
		c.leader(1, 3)
	}
	c.padding = 16 << 10
	c.write(20, 1, 3)
	c.converge(1, 3)
	for _, id := range []int32{1, 3} {
		wait.For(t, "the head to be dropped", func() bool {
			return c.groups[id].DropHead(math.MaxUint64) == nil && c.groups[id].Log().Bounds().FirstOffset > 90
		})
	}
	c.Isolate(2)
	c.Restart(2)
	replication.ForgetGenerations(c.Host(2))
	c.Heal()
	wait.For(t, "host 2 to hear of the leader", func() bool { _, claimed := c.Host(2).Leader(groupID); return claimed })
	c.open(2)
	if d := c.awaitDiverged(2)[0]; d.From != 10 || d.To != 70 {
		t.Errorf("got %+v, want offsets 10 up to 70", d)
	}
}

func TestAFollowerThatRanOnComparesWithALeaderThatRepeatsItsTerm(t *testing.T) {
	t.Parallel()
	c := startRestorable(t, 3, onSnapshots)
	c.stop(3, 1)
	restore := c.backUp(1)
	c.restart(1)
	c.awaitLeader(1)
	c.write(60, 1, 2)
	c.converge(1, 2)
	c.Isolate(2)
	restore()
	c.restart(1, 3)
	c.written = c.written[:10]
	c.write(80, 1, 3)
	replication.ForgetGenerations(c.Host(2))
	c.Heal()
	if d := c.awaitDiverged(2)[0]; d.From != 10 || d.To != 70 {
		t.Errorf("got %+v, want offsets 10 up to 70", d)
	}
}

func TestACopyWhoseCheckpointsCameAfterItsLogs(t *testing.T) {
	t.Parallel()
	c := startRestorable(t, 3)
	checkpoint := func() {
		c.padding = 16 << 10
		c.write(10)
		c.converge()
		for _, g := range c.groups {
			if err := replication.Checkpoint(g); err != nil {
				t.Fatal(err)
			}
		}
	}
	checkpoint()
	for _, g := range c.groups {
		wait.For(t, "the head to be dropped", func() bool { return g.DropHead(15) == nil && g.Log().Bounds().FirstOffset > 0 })
	}
	checkpoint()
	restore, kept := c.backUp(c.IDs()...), slices.Clone(c.written)
	checkpoint()
	checkpoint()
	late := map[string][]byte{}
	for _, id := range c.IDs() {
		paths, _ := filepath.Glob(filepath.Join(c.dir(id), "checkpoint*"))
		for _, path := range paths {
			late[path], _ = os.ReadFile(path)
		}
	}
	restore()
	for path, data := range late {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	c.restart(c.IDs()...)
	for id, g := range c.groups {
		if replication.IsEmpty(g) {
			t.Fatalf("host %d has set its replica aside", id)
		}
	}
	c.written = append(kept, gapValue)
	c.write(5)
	c.converge()
}

// restoreWithoutASegment puts back hot copies, of which some lack their first segment.
func (c restorable) restoreWithoutASegment(ids ...int32) {
	c.padding = 16 << 10
	for range 10 {
		c.write(1)
	}
	c.converge()
	c.backUp(c.IDs()...)()
	for _, id := range ids {
		segments, _ := filepath.Glob(c.dir(id) + "/log/*.seg")
		if err := os.Remove(segments[0]); err != nil {
			c.t.Fatal(err)
		}
	}
}

func TestAClusterStartsFromItsOneWholeCopy(t *testing.T) {
	t.Parallel()
	c := startRestorable(t, 3)
	c.restoreWithoutASegment(1, 2)
	c.restart(1, 1, 2, 3)
	c.written = append(c.written, gapValue)
	c.write(5)
	c.converge()
	c.awaitClean()
	c.stop(3)
	c.write(5, 1, 2)
	c.converge(1, 2)
}

func TestAPlaceholderThatIsCutShortKeepsTheBackupThatWasSetAside(t *testing.T) {
	t.Parallel()
	c := startRestorable(t, 3)
	c.restoreWithoutASegment(1)
	c.restart(1)
	c.stop(1)
	setAside := func() []string {
		segments, _ := filepath.Glob(c.dir(1) + ".damaged/log/*.seg")
		return segments
	}
	want := setAside()
	if err := os.Remove(c.dir(1) + "/checkpoint"); err != nil { // a bootstrap writes it last
		t.Fatal(err)
	}
	c.restart(1)
	if got := setAside(); len(want) == 0 || !slices.Equal(got, want) {
		t.Fatalf("of the segments %v, these are left: %v", want, got)
	}
	c.restart(2, 3)
	c.written = append(c.written, gapValue)
	c.write(5)
	c.converge()
}

func TestCopiesThatAreAllBrokenElectNobody(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := startRestorable(t, 3)
		c.restoreWithoutASegment(c.IDs()...)
		for range 2 {
			c.restart(c.IDs()...)
			never(t, electionsTime, "the group goes on with nothing", func() bool {
				return slices.ContainsFunc(c.IDs(), func(id int32) bool { _, led := c.Host(id).Leader(groupID); return led })
			})
		}
	})
}

func TestAGroupThatIsCreatedAfterARestoreWasFoundIsClean(t *testing.T) {
	t.Parallel()
	c := restorable{cachingCluster{cluster: newCluster(t, 2, replication.RecordLog)}}
	c.Restart(1)
	if err := errors.Join(c.Host(1).Reconciled(), replication.HearOfGeneration(c.Host(1), 2, 5000)); err != nil {
		t.Fatal(err)
	}
	if c.cluster.open(1); replication.IsUnclean(c.groups[1]) {
		t.Error("it is taken for one that the folder has forgotten")
	}
}

func TestAnOriginalLearnsThatItsCopyHasStoodInForIt(t *testing.T) {
	t.Parallel()
	c := startRestorable(t, 3)
	c.Isolate(3)
	if err := replication.HearOfGeneration(c.Host(3), 1, 5000); err != nil {
		t.Fatal(err)
	}
	if !replication.IsUnclean(c.groups[3]) {
		t.Fatal("its replica counts, though it may lack what the copy acknowledged")
	}
	c.Heal()
	c.write(5, 1, 2)
	c.converge()
	c.awaitClean()
}

func TestASecondProcessUnderALiveIDIsRefusedAndDisturbsNothing(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		var configs sync.Map
		c := startRestorable(t, 3, func(cfg *replication.Config) { configs.Store(cfg.ID, *cfg) })
		stored, _ := configs.Load(int32(2))
		twin := stored.(replication.Config)
		twin.Dir, twin.Advertise = t.TempDir(), "elsewhere:7002"
		err := os.CopyFS(twin.Dir, os.DirFS(c.Dir(2)))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			t.Fatal(err)
		}
		if twin.Listener, err = c.Listen(); err != nil {
			t.Fatal(err)
		}
		elections := c.Host(1).Elections()
		host, err := replication.Start(t.Context(), twin)
		if err != nil {
			t.Fatal(err)
		}
		defer host.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for refused := false; !refused; {
			select {
			case err := <-host.Failed():
				if refused = true; !strings.Contains(err.Error(), "another process that runs as broker 2") {
					t.Error(err)
				}
			case <-ctx.Done():
				t.Fatal("it was not refused")
			case <-time.After(20 * time.Millisecond):
				c.write(1)
			}
			if host.Alive(1) || host.Alive(3) || !c.Host(2).Alive(1) || !c.Host(1).Alive(2) {
				t.Fatal("it took the place of the original")
			}
		}
		c.converge()
		if now := c.Host(1).Elections(); now != elections || c.Host(1).Members().Addrs[2] == twin.Advertise {
			t.Errorf("%d elections, and the addresses %v", now-elections, c.Host(1).Members().Addrs)
		}
	})
}

func TestAnOriginalOutlastsACopyThatARestartedPeerMetFirst(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		var configs sync.Map
		c := startRestorable(t, 3, func(cfg *replication.Config) { configs.Store(cfg.ID, *cfg) })
		stored, _ := configs.Load(int32(2))
		twin := stored.(replication.Config)
		twin.Dir = t.TempDir()
		err := os.CopyFS(twin.Dir, os.DirFS(c.Dir(2)))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			t.Fatal(err)
		}
		if twin.Listener, err = c.Listen(); err != nil {
			t.Fatal(err)
		}
		third, _ := configs.Load(int32(3))
		c.Cut(1, 2)
		c.Restart(1)
		twin.Dial = func(ctx context.Context, node int32, addr string) (net.Conn, error) {
			if node == 3 {
				return nil, errors.New("no route")
			}
			return third.(replication.Config).Dial(ctx, node, addr)
		}
		host, err := replication.Start(t.Context(), twin)
		if err != nil {
			t.Fatal(err)
		}
		defer host.Close()
		wait.For(t, "host 1 to take the copy for host 2", func() bool { return host.Alive(1) })
		c.Heal()
		never(t, 6*time.Second, "the original has stopped", func() bool { return len(c.Host(2).Failed()) > 0 })
		if c.Host(2).Alive(1) {
			t.Fatal("host 1 did not refuse the original")
		}
		_ = host.Close()
		wait.For(t, "host 1 to take the original again", func() bool { return c.Host(2).Alive(1) })
	})
}

func TestAnIdleGroupRemembersThatItHasCaughtUp(t *testing.T) {
	t.Parallel()
	c := startRestorable(t, 3)
	c.backUp(c.IDs()...)()
	c.restart(c.IDs()...)
	leader := c.leader()
	wait.For(t, "the leader's claim", func() bool { _, claimed := c.Host(leader).Leader(groupID); return claimed })
	c.Isolate(leader)
	if c.restart(leader); replication.IsUnclean(c.groups[leader]) {
		t.Error("after a restart, the leader's replica counts for no majority again")
	}
}
