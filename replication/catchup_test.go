package replication_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestBacklogLargerThanOneFrame(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog)
	c.Stop(3)
	c.padding = 700 << 10
	c.write(10)
	c.restart(3)
	c.converge()
}

func TestReplicaBehindTheHeadTakesASnapshot(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog)
	c.padding = 8 << 10
	c.write(5)
	c.converge()
	c.Stop(3)
	for range 20 {
		c.write(5)
	}
	c.converge(1, 2)
	for _, id := range []int32{1, 2} {
		wait.For(t, "the head to go", func() bool {
			return c.groups[id].DropHead(60) == nil && c.groups[id].Log().Bounds().FirstOffset > 20
		})
	}
	c.restart(3)
	c.write(5)
	c.converge()
	got := c.stored(3)
	if !maps.Equal(got, c.stored(1)) && !maps.Equal(got, c.stored(2)) {
		t.Errorf("the copy holds other records: %v", got)
	}
}

func TestReplicaBehindARewriteTakesASnapshot(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog)
	c.padding = 8 << 10
	c.write(5)
	c.converge()
	c.Stop(3)
	c.write(40)
	c.converge(1, 2)
	for _, id := range []int32{1, 2} {
		segments := c.groups[id].Log()
		wait.For(t, "the rewrite", func() bool {
			return segments.Roll() == nil && c.groups[id].Rewrite(t.Context(), 0, segments.Bounds().NextIndex, func(e log.Entry) ([]byte, bool, error) {
				return e.Data[:valueBytes], e.Offset%10 == 0, nil
			}) == nil
		})
	}
	c.restart(3)
	c.converge()
	c.write(1)
	c.converge()
	if got := slices.Sorted(maps.Keys(c.stored(3))); !slices.Equal(got, []int64{0, 10, 20, 30, 40, 45}) {
		t.Errorf("the copy holds offsets %v", got)
	}
}

func TestStateIsCopiedOnceItsEntriesAreDropped(t *testing.T) {
	forEachStorage(t, func(t *testing.T, storage replication.Storage) {
		c := startCluster(t, 3, storage)
		c.Stop(3)
		c.padding = 64 << 10
		c.write(60)
		c.converge(1, 2)
		for _, id := range []int32{1, 2} {
			if err := c.groups[id].DropHead(1 << 40); err != nil {
				t.Fatal(err)
			}
		}
		c.restart(3)
		c.converge()
		c.restart(3)
		c.converge()
		if m := c.machines[3]; m.replayed == len(c.written) {
			t.Error("the restart replayed every entry")
		}
	})
}

func TestInterruptedSnapshotEndsWhole(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog, func(cfg *replication.Config) { cfg.CopyRate = 4 << 20 })
	c.padding = 32 << 10
	for range 50 {
		c.write(2)
	}
	c.Wipe(3)
	c.restart(3)
	underWay := func() bool {
		names, _ := os.ReadDir(c.dir(3) + ".copy/log")
		return len(names) > 6 || c.groups[3].Log() != nil
	}
	wait.For(t, "the copy to be under way", underWay)
	c.Isolate(3)
	c.write(5, 1, 2)
	c.Heal()
	c.restart(3)
	wait.For(t, "the copy to be under way again", underWay)
	c.Isolate(3)
	c.Heal()
	c.write(5)
	c.converge()
	if !maps.Equal(c.stored(3), c.stored(1)) {
		t.Error("the copy differs")
	}
}

// A value is held by hosts 1 and 2 only. Once host 2 has lost it, hosts 2 and 3
// must not elect a leader without it.
func TestReplicaThatLostDataDoesNotVote(t *testing.T) {
	t.Parallel()
	damage := func(pattern string, change func([]byte) []byte) func(*testing.T, *cluster) {
		return func(t *testing.T, c *cluster) {
			paths, _ := filepath.Glob(filepath.Join(c.Dir(2), pattern))
			if len(paths) == 0 {
				t.Fatalf("nothing matches %s", pattern)
			}
			data, err := os.ReadFile(paths[0])
			if err == nil {
				err = os.WriteFile(paths[0], change(data), 0o600)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	flip := func(at int) func([]byte) []byte {
		return func(data []byte) []byte { data[(at+len(data))%len(data)] ^= 4; return data }
	}
	cut := func(size int) func([]byte) []byte { return func(data []byte) []byte { return data[:size] } }
	remove := func(path string) func(*testing.T, *cluster) {
		return func(t *testing.T, c *cluster) {
			if err := os.RemoveAll(filepath.Join(c.Dir(2), path)); err != nil {
				t.Fatal(err)
			}
		}
	}
	for name, test := range map[string]struct {
		storage replication.Storage
		lose    func(*testing.T, *cluster)
	}{
		"empty folder":       {replication.RecordLog, remove("")},
		"no replica":         {replication.RecordLog, remove("groups/list.7")},
		"no votes":           {replication.RecordLog, remove("votes.db")},
		"flipped votes root": {replication.RecordLog, damage("votes.db", flip(64))},
		"flipped checkpoint": {replication.RecordLog, damage("groups/*/checkpoint", flip(5))},
		"flipped segment":    {replication.RecordLog, damage("groups/*/log/*.seg", flip(300))},
		"cut segment":        {replication.RecordLog, damage("groups/*/log/*.seg", cut(300))},
		"cut bolt log":       {replication.BoltLog, damage("groups/*/log.db", cut(3*4096))},
		"flipped bolt root":  {replication.BoltLog, damage("groups/*/log.db", flip(4096+64))},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hosttest.OnVirtualTime(t, func(t *testing.T) {
				c := startCluster(t, 3, test.storage)
				c.Stop(3)
				c.write(10)
				c.Stop(2)
				test.lose(t, c)
				c.Stop(1)
				c.restart(3)
				c.restart(2)
				c.restart(2) // what it knows of its loss must last
				wait.For(t, "the link", func() bool { return c.Host(3).Alive(2) })
				<-shortly(t).Done()
				if c.groups[2].Log() != nil || c.machines[2].serving() != nil || c.machines[3].serving() != nil {
					t.Fatal("the replica took part without its data")
				}
				c.restart(1)
				c.converge()
				c.Stop(1)
				c.write(1)
				c.converge(2, 3)
			})
		})
	}
}

func TestOneOfTwoReplicasIsReplicatedAgain(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, replication.RecordLog)
	c.write(10)
	c.Wipe(1)
	c.restart(1)
	c.write(1)
	c.converge()
}

func TestReportedDamageSetsTheReplicaAside(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog)
	c.write(10)
	c.converge()
	leader := c.leader()
	lead := c.machines[leader].serving()
	c.groups[leader].ReportDamage(errors.Join(errors.New("a read failed"), log.ErrDamaged))
	<-lead.Done()
	c.write(10)
	c.awaitReplicatedAgain(leader)
	if _, err := os.Stat(c.dir(leader) + ".damaged/checkpoint"); err != nil {
		t.Errorf("the damaged replica was not kept: %v", err)
	}
}
