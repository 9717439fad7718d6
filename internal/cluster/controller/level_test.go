package controller

import (
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// upgrading is three controllers whose brokers all begin on a release of level 1.
type upgrading struct {
	*hosttest.Cluster
	t           *testing.T
	controllers map[int32]*Controller
	upgraded    sync.Map

	mu  sync.Mutex
	log strings.Builder
}

func startAtLevel1(t *testing.T) *upgrading {
	t.Parallel()
	u := &upgrading{t: t, controllers: map[int32]*Controller{}}
	u.Cluster = hosttest.Start(t, 3, func(cfg *replication.Config) {
		if _, upgraded := u.upgraded.Load(cfg.ID); !upgraded {
			cfg.MaxLevel = formats.Level1
		}
	})
	for _, id := range u.IDs() {
		u.open(id)
	}
	for _, id := range u.IDs() {
		u.register(id)
	}
	return u
}

func (u *upgrading) Write(line []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.log.Write(line)
}

func (u *upgrading) open(id int32) {
	c, err := Open(u.Host(id), slog.New(slog.NewTextHandler(u, nil)))
	if err != nil {
		u.t.Fatal(err)
	}
	u.controllers[id] = c
	u.t.Cleanup(func() { _ = c.Close() })
}

func (u *upgrading) register(id int32) {
	if err := u.controllers[id].Register(u.t.Context(), "localhost", 9000+id, "", ""); err != nil {
		u.t.Fatal(err)
	}
}

func (u *upgrading) stop(id int32) {
	_ = u.controllers[id].Close()
	u.Stop(id)
}

func (u *upgrading) upgrade(id int32) {
	u.stop(id)
	u.upgraded.Store(id, true)
	u.Restart(id)
	u.open(id)
	u.register(id)
}

// expectWaitFor returns once the leader has found that one broker alone is behind.
func (u *upgrading) expectWaitFor(broker string) {
	u.t.Helper()
	wait.For(u.t, "the leader to name broker "+broker, func() bool {
		u.mu.Lock()
		defer u.mu.Unlock()
		return strings.Contains(u.log.String(), "level=1 brokers=["+broker+"]")
	})
	if level := u.controllers[1].Image().FeatureLevel(); level != formats.Level1 {
		u.t.Fatalf("the level is %d", level)
	}
}

func (u *upgrading) awaitLevel2(ids ...int32) {
	u.t.Helper()
	for _, id := range ids {
		wait.For(u.t, "level 2", func() bool {
			return u.controllers[id].Image().FeatureLevel() == formats.Level2 && u.Host(id).FeatureLevel() == formats.Level2
		})
	}
}

func TestTheLevelRisesOnceEveryBrokerSupportsIt(t *testing.T) {
	u := startAtLevel1(t)
	u.upgrade(1)
	u.upgrade(2)
	u.expectWaitFor("3")
	u.upgrade(3)
	u.awaitLevel2(1, 2, 3)
}

func TestABrokerThatIsDownHoldsTheLevelUntilItIsRemoved(t *testing.T) {
	u := startAtLevel1(t)
	u.upgrade(1)
	u.upgrade(2)
	u.stop(3)
	u.expectWaitFor("3")

	// As the balancer does at the end of a decommission.
	wait.For(t, "the removal", func() bool {
		for _, c := range []*Controller{u.controllers[1], u.controllers[2]} {
			removal := command{Version: formatVersion, Base: c.Image().index, Changes: []change{{Kind: removeBroker, Broker: Broker{ID: 3}}}}
			if session := c.machine.session.Load(); session != nil && commit(t.Context(), session, removal) == nil {
				return true
			}
		}
		return false
	})
	u.awaitLevel2(1, 2)
}
