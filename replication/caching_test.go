package replication_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

var gapValue = strings.Repeat("-", valueBytes)

// cachingCluster is a group with write caching, on disks whose power cuts take all
// that was not synced.
type cachingCluster struct {
	*cluster
	disks disks
}

func startCaching(t *testing.T, n int, adjust ...func(*replication.Config)) cachingCluster {
	c := newCaching(t, n, adjust...)
	c.openAll()
	c.awaitLeader(1)
	c.awaitInSync(n)
	return c
}

// newCaching starts the hosts, and opens no group yet.
func newCaching(t *testing.T, n int, adjust ...func(*replication.Config)) cachingCluster {
	d := disks{}
	for id := range int32(n) {
		d[id+1] = faultfs.New(t.TempDir(), uint64(id))
		d[id+1].LoseAllUnsynced()
	}
	c := newCluster(t, n, replication.RecordLog, append(adjust, func(cfg *replication.Config) { cfg.FS = d[cfg.ID] })...)
	c.config.Settings.WriteCaching = true
	c.config.Gap = func(log.Entry) []byte { return []byte(gapValue) }
	return cachingCluster{c, d}
}

// blackOut leaves the hosts stopped.
func (c cachingCluster) blackOut(ids ...int32) {
	c.t.Helper()
	for _, id := range ids {
		c.disks[id].Cut()
	}
	for _, id := range ids {
		c.Stop(id)
		if err := c.disks[id].Reboot(); err != nil {
			c.t.Fatal(err)
		}
	}
}

func (c cachingCluster) nextOffset(among ...int32) int64 {
	return c.groups[c.leader(among...)].Log().Bounds().NextOffset
}

func TestAPowerCutOnOneReplicaLosesNothing(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := startCaching(t, 3)
		c.Stop(3)
		c.write(10, 1, 2)
		c.blackOut(1)
		c.Stop(2)
		c.restart(1)
		c.restart(3)
		c.expectNoLeader(1, 3)

		c.restart(2)
		c.write(5)
		c.converge()

		// Host 1 has caught up, and its vote counts again.
		c.awaitInSync(3)
		wait.For(t, "host 1 to be clean", func() bool { return !replication.IsUnclean(c.groups[1]) })
		c.Stop(2)
		c.write(5, 1, 3)
		c.converge(1, 3)
	})
}

func TestAPowerCutOnOneOfAPairLosesNothing(t *testing.T) {
	t.Parallel()
	c := startCaching(t, 2)
	c.write(10)
	c.blackOut(1)
	c.restart(2)
	c.restart(1)
	c.write(5)
	c.converge()
}

func TestAPowerCutOnThePartnerOfARecoveringReplicaLeavesALeader(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := startCaching(t, 2)
		c.write(10)
		c.blackOut(1)
		if err := replication.MarkRecovering(c.groups[2], 1); err != nil {
			t.Fatal(err)
		}
		c.restart(2)
		c.restart(1)
		c.written = []string{gapValue}
		c.write(5)
		c.converge()
	})
}

func TestTwoCleanVotersOfFourNeedNotWait(t *testing.T) {
	t.Parallel()
	c := startCaching(t, 4)
	c.Stop(4)
	c.write(10, 1)
	c.blackOut(1)
	c.restart(1)
	c.write(5, 1, 2, 3)
	c.converge(1, 2, 3)
}

// Raft goes on counting what a follower acknowledged before it lost its power.
func TestAFollowerIsUncleanWhileItLacksWhatItIsCountedFor(t *testing.T) {
	t.Parallel()
	c := newCaching(t, 5)
	c.config.Settings.Limits.SegmentBytes = 8 << 20 // a roll would sync
	c.openAll()
	c.awaitLeader(1)
	c.write(1, 1)
	c.converge()
	for _, id := range []int32{3, 4, 5} {
		defer replication.HangAppends(c.groups[id])()
	}
	for range 1000 {
		if _, _, err := c.propose(1); err != nil {
			t.Fatal(err)
		}
	}
	wait.For(t, "host 2 to acknowledge all", func() bool {
		return replication.Acknowledged(c.groups[1], 2) > 1000 && c.groups[2].Log().Bounds().NextOffset == 1001
	})
	c.blackOut(2)

	cleanAtTheSecondCall := make(chan bool, 1)
	reopened := make(chan struct{})
	c.config.AlwaysSync = func(e log.Entry) bool {
		if e.Offset == 300 {
			<-reopened
			cleanAtTheSecondCall <- !replication.IsUnclean(c.groups[2])
		}
		return false
	}
	c.restart(2)
	close(reopened)
	if <-cleanAtTheSecondCall {
		t.Error("it is clean with 300 of its 1,000 records")
	}
	wait.For(t, "host 2 to be clean", func() bool { return !replication.IsUnclean(c.groups[2]) })
}

// Only the unclean replica knows of the third voter, and so of a clean majority.
func TestAPowerCutDuringAPromotionLeavesALeader(t *testing.T) {
	t.Parallel()
	var beforeAppend atomic.Pointer[func()]
	beforeAppend.Store(new(func() {}))
	c := newCaching(t, 3, func(cfg *replication.Config) {
		if cfg.ID == 1 {
			cfg.WallClock = func() time.Time { (*beforeAppend.Load())(); return time.Now() }
		}
	})
	c.config.Voters = []int32{1, 2}
	c.openAll()
	c.write(10, 1)
	g, isolate := c.groups[1], sync.OnceFunc(func() { c.Isolate(1) })
	var promotion atomic.Uint64
	beforeAppend.Store(new(func() {
		if replication.ProposedVoters(g) == 3 {
			promotion.CompareAndSwap(0, g.Log().Bounds().NextIndex)
			isolate()
		}
	}))
	for _, id := range c.IDs() {
		if err := c.Host(id).Place(groupID, replication.Placement{Epoch: 1, Voters: c.IDs()}); err != nil {
			t.Fatal(err)
		}
	}
	wait.For(t, "the promotion to be synced", func() bool {
		return promotion.Load() != 0 && g.Log().Bounds().SyncedIndex > promotion.Load()
	})
	beforeAppend.Store(new(func() {}))
	c.blackOut(1)
	c.Heal()
	c.restart(1)
	c.write(5)
	c.converge()
}

func TestOffsetsThatAPowerCutTookAreNotUsedAgain(t *testing.T) {
	t.Parallel()
	for n := 1; n <= 3; n++ {
		t.Run(fmt.Sprint(n, " replicas"), func(t *testing.T) {
			t.Parallel()
			c := startCaching(t, n)
			for round := range int64(2) {
				kept := slices.Clone(c.written)
				c.write(10)
				c.converge()
				c.blackOut(c.IDs()...)
				for _, id := range c.IDs() {
					c.restart(id)
				}
				if got, want := c.nextOffset(), (round+1)*10_000_000; got != want {
					t.Fatalf("the log goes on at offset %d, want %d", got, want)
				}
				c.written = append(kept, gapValue)
				c.converge()
			}
		})
	}
}

func TestTheLongestLogSurvivesAPowerCutOnAll(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := startCaching(t, 3)
		c.write(10)
		c.converge()
		if err := c.groups[3].Log().Sync(c.groups[3].Log().Bounds().NextIndex); err != nil { // as the kernel may
			t.Fatal(err)
		}
		c.write(1)
		c.converge()
		c.blackOut(1, 2, 3)
		c.restart(1)
		c.restart(2)
		c.expectNoLeader(1, 2)
		c.restart(3)
		c.written[10] = gapValue
		c.converge()
	})
}

func TestAPowerCutOnAMajorityDoesNotWaitForEver(t *testing.T) {
	t.Parallel()
	c := startCaching(t, 3, func(cfg *replication.Config) { replication.SetCacheTimes(cfg, time.Millisecond, 0) })
	c.write(10)
	c.converge()
	c.blackOut(1, 2, 3)
	c.restart(1)
	c.restart(2)
	c.written = []string{gapValue}
	c.write(5, 1, 2)
	c.converge(1, 2)
}

func TestAnEmptiedFolderEndsTheWaitForAReplica(t *testing.T) {
	t.Parallel()
	c := startCaching(t, 3)
	c.Stop(3)
	c.write(10, 1, 2)
	c.blackOut(1, 2)
	c.Wipe(2)
	for _, id := range c.IDs() {
		c.restart(id)
	}
	c.written = []string{gapValue}
	c.write(5)
	c.converge()
}

func TestNoOffsetsAreSkippedUnlessRecordsCanBeLost(t *testing.T) {
	t.Parallel()
	for name, goDown := range map[string]func(cachingCluster){
		"killed": func(c cachingCluster) {
			for _, id := range c.IDs() {
				c.disks[id].Cut()
				c.Stop(id)
				c.disks[id].Kill()
			}
		},
		"stopped before the cut": func(c cachingCluster) {
			for _, id := range c.IDs() {
				c.Stop(id)
			}
			c.blackOut(c.IDs()...)
		},
		"idle before the cut": func(c cachingCluster) {
			for _, g := range c.groups {
				wait.For(c.t, "an idle log to be synced", func() bool { return !replication.HasCached(g) })
			}
			c.blackOut(c.IDs()...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCaching(t, 3, func(cfg *replication.Config) { replication.SetCacheTimes(cfg, 0, time.Second) })
			c.write(10)
			c.converge()
			goDown(c)
			for _, id := range c.IDs() {
				c.restart(id)
			}
			c.write(5)
			c.converge()
		})
	}
}

func TestLostRecordsLieBeforeTheNextSyncedOffset(t *testing.T) {
	t.Parallel()
	c := startCaching(t, 1)
	lead := c.machines[1].serving()
	for _, e := range []log.Entry{{Count: 9_999_990}, {Offset: 9_999_990, Count: 20}, {Offset: 10_000_010, Count: 5}} {
		e.Data, e.Time = []byte(gapValue), -1
		p, err := lead.Propose(e)
		if err == nil {
			_, err = p.Committed(t.Context(), 0)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	c.blackOut(1)
	c.restart(1)
	if got := c.nextOffset(); got != 20_000_000 {
		t.Errorf("offsets up to 10,000,015 were given out, and the log goes on at %d", got)
	}
}

// Whoever loses power and whoever is away, an offset never holds a second value, and
// nothing is lost unless a majority has lost power at once.
func TestRandomPowerCutsUnderWriteCaching(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			hosttest.OnVirtualTime(t, func(t *testing.T) {
				random, c := rand.New(rand.NewPCG(seed, 0)), startCaching(t, 3)
				given := map[int64]string{}
				for range 5 {
					ids := c.IDs()
					random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
					up := ids[:2+random.IntN(2)]
					if len(up) < len(ids) {
						c.Stop(ids[2])
					}
					c.write(1+random.IntN(20), up...)
					before := c.stored(c.leader(up...))
					maps.Copy(given, before)

					cut := up[:1+random.IntN(len(up))]
					c.blackOut(cut...)
					for _, id := range ids {
						c.Stop(id)
					}
					for _, at := range random.Perm(len(ids)) {
						c.restart(ids[at])
						time.Sleep(time.Duration(random.IntN(800)) * time.Millisecond) // room for a wrong election
					}
					c.awaitLeader(1)
					c.write(30)
					after := c.stored(c.leader())
					for offset, value := range after {
						if old, used := given[offset]; used && old != value && value != gapValue {
							t.Fatalf("offset %d held %s, and now holds %s", offset, old, value)
						}
					}
					for offset, value := range before {
						if len(cut) == 1 && after[offset] != value {
							t.Fatalf("a power cut on host %d alone lost offset %d", cut[0], offset)
						}
					}
					c.awaitInSync(3)
					for _, g := range c.groups {
						wait.For(t, "the replicas to be clean", func() bool { return !replication.IsUnclean(g) })
					}
				}
			})
		})
	}
}
