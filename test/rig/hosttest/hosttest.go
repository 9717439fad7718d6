// Package hosttest runs a cluster of replication hosts inside a test, over
// loopback TCP or in memory, with a network that can be cut.
package hosttest

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// Cluster is a set of hosts whose founders have the ids 1 to n. It is stopped at
// the end of the test.
type Cluster struct {
	t        testing.TB
	root     string
	founders []int32
	adjust   []func(*replication.Config)
	network  *network
	virtual  bool

	mu        sync.Mutex
	hosts     map[int32]*replication.Host
	ids       []int32
	joinedVia map[int32]int32
	members   replication.Members
}

// Start founds a cluster. Each adjust function may change a host's
// configuration whenever it starts. RAFTWOOD_TEST_LOG=1 shows the hosts' logs.
func Start(t testing.TB, n int, adjust ...func(*replication.Config)) *Cluster {
	t.Helper()
	c := &Cluster{t: t, root: t.TempDir(), adjust: adjust, network: newNetwork(), hosts: map[int32]*replication.Host{}}
	_, c.virtual = virtualTests.Load(t)
	c.joinedVia, c.members.Addrs = map[int32]int32{}, map[int32]string{}
	for id := int32(1); id <= int32(n); id++ {
		c.ids, c.members.Addrs[id] = append(c.ids, id), addressOf(id)
	}
	c.founders = c.IDs()
	t.Cleanup(func() {
		for _, id := range c.ids {
			c.Stop(id)
		}
		c.network.relays.Wait()
	})
	var all errgroup.Group
	for _, id := range c.ids {
		all.Go(func() error { return c.start(id) })
	}
	if err := all.Wait(); err != nil {
		t.Fatal(err)
	}
	for _, id := range c.ids {
		c.awaitLinks(id)
	}
	return c
}

// awaitLinks waits until a host and the running ones that it can reach see each
// other, or have failed. A leader elected before that may be replaced at once.
func (c *Cluster) awaitLinks(id int32) {
	c.t.Helper()
	host := c.Host(id)
	for _, other := range c.ids {
		if peer := c.Host(other); peer != nil && !c.network.isCut(id, other) {
			wait.For(c.t, fmt.Sprintf("a link between hosts %d and %d", id, other), func() bool {
				return host.Alive(other) && peer.Alive(id) || len(host.Failed())+len(peer.Failed()) > 0
			})
		}
	}
}

func (c *Cluster) start(id int32) error {
	listener, err := c.Listen()
	if err != nil {
		return err
	}
	c.network.place(id, listener)
	cfg := replication.Config{ID: id, Dir: c.Dir(id), Listener: listener, Advertise: addressOf(id), Dial: c.network.dialer(id)}
	if via, joins := c.joinedVia[id]; joins {
		cfg.Join = addressOf(via)
	} else {
		cfg.Peers = map[int32]string{}
		for _, peer := range c.founders {
			cfg.Peers[peer] = addressOf(peer)
		}
	}
	if os.Getenv("RAFTWOOD_TEST_LOG") != "" {
		cfg.Logger = slog.New(slog.NewTextHandler(c.t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug})).With("host", id)
	}
	for _, adjust := range c.adjust {
		adjust(&cfg)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	host, err := replication.Start(ctx, cfg)
	if err != nil {
		c.network.place(id, nil)
		return err
	}
	host.HandleJoins(c.admit)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hosts[id] = host
	return nil
}

// IDs returns the ids of all hosts, running or not.
func (c *Cluster) IDs() []int32 { return append([]int32(nil), c.ids...) }

// Dir returns a host's data folder.
func (c *Cluster) Dir(id int32) string { return filepath.Join(c.root, strconv.Itoa(int(id))) }

// Host returns a host, or nil while it is stopped.
func (c *Cluster) Host(id int32) *replication.Host {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hosts[id]
}

// Stop closes a host, if it is running, without handing leadership over.
func (c *Cluster) Stop(id int32) {
	c.mu.Lock()
	host := c.hosts[id]
	delete(c.hosts, id)
	c.mu.Unlock()
	if host != nil {
		c.network.place(id, nil)
		if err := host.Close(); err != nil {
			c.t.Logf("closing host %d: %v", id, err)
		}
	}
}

// Restart starts a host again, with no group open, and waits for its links.
func (c *Cluster) Restart(id int32) *replication.Host {
	c.t.Helper()
	if err := c.TryRestart(id); err != nil {
		c.t.Fatal(err)
	}
	c.awaitLinks(id)
	return c.Host(id)
}

// TryRestart is Restart for a host that may refuse to start, or find no links.
func (c *Cluster) TryRestart(id int32) error {
	c.Stop(id)
	return c.start(id)
}

// Wipe stops a host and deletes its data folder.
func (c *Cluster) Wipe(id int32) {
	c.t.Helper()
	c.Stop(id)
	if err := os.RemoveAll(c.Dir(id)); err != nil {
		c.t.Fatal(err)
	}
}

// Cut breaks the connections between two hosts, and refuses new ones.
func (c *Cluster) Cut(a, b int32) { c.network.cut(a, b) }

// Isolate cuts a host off from all others.
func (c *Cluster) Isolate(id int32) {
	for _, peer := range c.ids {
		c.Cut(id, peer)
	}
}

// Heal undoes all cuts.
func (c *Cluster) Heal() { c.network.heal() }
