//go:build faults

package faults

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/partition/remote"
)

// cleanEvery is short, so that faults often meet retention and compaction.
const cleanEvery = 200 * time.Millisecond

// nodes is the rig of brokers inside this process, each on a disk of its own.
type nodes struct {
	t       testing.TB
	network *network
	root    string
	disks   map[int32]*disk
	logs    map[int32]*os.File
	runs    map[int32]*nodeRun
	store   objects.Store // nil for none
	// wrap, if set, stands between each broker and its disk.
	wrap func(vfs.FS) vfs.FS
}

type nodeRun struct {
	abort   context.CancelFunc
	started chan struct{} // closed once node or err is set
	node    *node.Node
	err     error
}

func newNodes(t testing.TB, n *network, seed uint64) *nodes {
	r := &nodes{t: t, network: n, root: t.TempDir(), disks: map[int32]*disk{}, logs: map[int32]*os.File{}, runs: map[int32]*nodeRun{}}
	for _, id := range n.ids {
		r.disks[id] = newDisk(t.TempDir(), seed+uint64(id), func() func() { return n.unplug(id) })
		file, err := os.Create(r.dir(id) + ".log")
		if err != nil {
			t.Fatal(err)
		}
		r.logs[id] = file
	}
	t.Cleanup(func() {
		for _, id := range n.ids {
			if r.runs[id] != nil {
				r.kill(id)
			}
			_ = r.logs[id].Close()
		}
	})
	return r
}

func (r *nodes) dir(id int32) string { return filepath.Join(r.root, fmt.Sprint("broker-", id)) }

func (r *nodes) output(id int32) string {
	text, _ := os.ReadFile(r.logs[id].Name())
	return string(text)
}

func (r *nodes) launch(id int32) {
	ports, err := node.Guard{TLS: r.network.certs}.Bind(r.network.listen[id], r.network.clients[id].addr(), r.network.raft[id])
	if err != nil {
		r.t.Fatal(err)
	}
	cfg := node.Config{
		ID: id, Dir: r.dir(id), Peers: r.network.peers(id), FS: r.disks[id], CleanEvery: cleanEvery,
		ObjectStore: r.store, ObjectGrace: objectGrace, Tier: remote.Config{UploadAfter: uploadAfter, Timeout: storeTimeout, Fanout: pageFanout},
		Logger: slog.New(slog.NewTextHandler(r.logs[id], nil)),
	}
	if r.wrap != nil {
		cfg.FS = r.wrap(cfg.FS)
	}
	ctx, abort := context.WithCancel(context.Background())
	run := &nodeRun{abort: abort, started: make(chan struct{})}
	r.runs[id] = run
	go func() {
		defer close(run.started)
		run.node, run.err = node.Start(ctx, cfg, ports)
	}()
}

func (r *nodes) serving(id int32) (bool, error) {
	run := r.runs[id]
	select {
	case <-run.started:
	default:
		return false, nil
	}
	if run.err == nil {
		select {
		case run.err = <-run.node.Failed():
		default:
			return true, nil
		}
	}
	return false, fmt.Errorf("broker %d ended by itself: %w", id, run.err)
}

// end stops a broker's goroutines.
func (r *nodes) end(id int32, how func(*node.Node) error) error {
	run := r.runs[id]
	delete(r.runs, id)
	run.abort()
	if <-run.started; run.node == nil {
		return nil
	}
	return how(run.node)
}

// kill cuts the broker off from its disk and the network first, so that the
// orderly stop which follows has no effect.
func (r *nodes) kill(id int32) {
	d := r.disks[id]
	d.cut()
	_ = r.end(id, (*node.Node).Halt) // it has no disk
	d.Kill()
	d.reconnect()
}

func (r *nodes) stop(id int32) {
	if err := r.end(id, (*node.Node).Close); err != nil {
		r.t.Errorf("stop broker %d: %v", id, err)
	}
}

// cutPower cuts all the brokers' power at once, and loses what was not synced.
// They are then stopped.
func (r *nodes) cutPower(ids ...int32) {
	for _, id := range ids {
		r.disks[id].cut()
	}
	for _, id := range ids {
		if r.runs[id] != nil {
			r.kill(id)
		} else {
			r.disks[id].reconnect()
		}
		if err := r.disks[id].Reboot(); err != nil {
			r.t.Fatal(err)
		}
	}
}
