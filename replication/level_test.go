package replication_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// olderHost makes the host whose id it holds support level 1 only.
func olderHost(id *atomic.Int32) func(*replication.Config) {
	return func(cfg *replication.Config) {
		if cfg.ID == id.Load() {
			cfg.MaxLevel = formats.Level1
		}
	}
}

func TestAClusterIsFoundedAtTheLevelThatAllSupport(t *testing.T) {
	t.Parallel()
	for older, want := range map[int32]formats.Level{0: formats.NewestLevel, 1: formats.Level1, 3: formats.Level1} {
		var id atomic.Int32
		id.Store(older)
		c := hosttest.Start(t, 3, olderHost(&id))
		for _, id := range c.IDs() {
			if got := c.Host(id).FeatureLevel(); got != want {
				t.Errorf("with an older host %d, host %d is at level %d", older, id, got)
			}
		}
	}
}

func TestAnOlderReleaseIsKeptOutOfANewerCluster(t *testing.T) {
	t.Parallel()
	var older atomic.Int32
	c := hosttest.Start(t, 3, olderHost(&older))
	c.Join(4, 1)
	refused := func(id int32, how string) {
		older.Store(id)
		if err := c.TryRestart(id); err == nil || !strings.Contains(err.Error(), "supports only level 1: upgrade it") {
			t.Errorf("a start %s gave %v", how, err)
		}
	}
	refused(2, "with its old folder")
	c.Wipe(3)
	refused(3, "as a founder with an empty folder")
	c.Wipe(4)
	refused(4, "that joins")
}

// picky is a list that does not know the value 2.
type picky struct{ *list }

func (p picky) Apply(e log.Entry) any {
	result := p.list.Apply(e) // half done, which no checkpoint may keep
	if result == 2 {
		return fmt.Errorf("%w: the second", replication.ErrUnknownEntry)
	}
	return result
}

func TestAReplicaStopsAtAnUnknownEntryAndGoesOnAfterAnUpgrade(t *testing.T) {
	forEachStorage(t, func(t *testing.T, storage replication.Storage) {
		c := newCluster(t, 3, storage)
		c.wrap = func(id int32, l *list) replication.StateMachine {
			if id == 1 {
				return picky{l}
			}
			return l
		}
		c.openAll()
		c.awaitLeader(1)
		c.write(1)
		value, p, err := c.propose(1)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := p.Committed(t.Context(), 0); !errors.Is(err, replication.ErrUnknown) {
			t.Fatalf("the entry that the leader does not know gave %v", err)
		}
		c.written = append(c.written, value)

		for range 2 {
			c.write(5, 2, 3)
			c.converge(2, 3)
			wait.For(t, "the replica to stop", func() bool { return replication.IsOutdated(c.groups[1]) })
			if err := c.Host(1).Checkpoint(); err != nil {
				t.Fatal(err)
			}
			if got := c.machines[1].applied(); !slices.Equal(got, c.written[:2]) {
				t.Fatalf("it went on past the entry: %v", got)
			}
			c.restart(1)
		}

		c.wrap = nil
		c.restart(1)
		c.converge()
		if _, err := os.Stat(c.dir(1) + ".damaged"); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("its data was set aside: %v", err)
		}
	})
}
