package local

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/bench/internal/load"
)

// Nodes is the size of every cluster that is started.
const Nodes = 3

// RabbitMQ is the server's script in Debian's package. The one on the path is a wrapper that changes the user.
const RabbitMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"

// FreeAddrs returns distinct loopback addresses that nothing listens on.
func FreeAddrs(n int) ([]string, error) {
	addrs := make([]string, n)
	for i := range addrs {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		addrs[i] = l.Addr().String()
	}
	return addrs, nil
}

// A Cluster is some processes that keep their data under one folder.
type Cluster struct {
	dir   string
	nodes []Node

	mu        sync.Mutex
	processes []*process
}

// Start returns once all nodes are ready. Their output goes to files in dir.
func Start(ctx context.Context, dir string, nodes []Node) (*Cluster, error) {
	c := &Cluster{dir: dir, nodes: nodes, processes: make([]*process, len(nodes))}
	group, ctx := errgroup.WithContext(ctx)
	for i := range nodes {
		group.Go(func() error { return c.Restart(ctx, i) })
	}
	if err := group.Wait(); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

// Restart starts node i, which is not running, and waits until it is ready.
func (c *Cluster) Restart(ctx context.Context, i int) error {
	p, err := c.nodes[i].start(filepath.Join(c.dir, fmt.Sprintf("node-%d.log", i+1)))
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.processes[i] = p
	c.mu.Unlock()
	return p.awaitReady(ctx)
}

// Join starts a further node, which belongs to the cluster until leave stops it.
// No run may be under way at either moment.
func (c *Cluster) Join(ctx context.Context, n Node) (leave func(), err error) {
	i := len(c.nodes)
	c.nodes, c.processes = append(c.nodes, n), append(c.processes, nil)
	leave = func() {
		if p := c.processes[i]; p != nil {
			p.stop(syscall.SIGTERM)
		}
		c.nodes, c.processes = c.nodes[:i], c.processes[:i]
	}
	if err := c.Restart(ctx, i); err != nil {
		leave()
		return nil, err
	}
	return leave, nil
}

// ReadyLine returns the line by which node i said that it was ready.
func (c *Cluster) ReadyLine(i int) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.processes[i].line
}

// Err describes a node that has ended by itself, if there is one.
func (c *Cluster) Err() error {
	for _, p := range c.running() {
		select {
		case <-p.exited:
			return p.failure("ended during the run: " + p.cmd.ProcessState.String())
		default:
		}
	}
	return nil
}

// Kill ends node i with SIGKILL.
func (c *Cluster) Kill(i int) {
	c.mu.Lock()
	p := c.processes[i]
	c.processes[i] = nil
	c.mu.Unlock()
	p.stop(syscall.SIGKILL)
}

func (c *Cluster) running() (all []*process) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.processes {
		if p != nil {
			all = append(all, p)
		}
	}
	return all
}

// Stop asks every node to end, and kills those that do not.
func (c *Cluster) Stop() {
	var stopping sync.WaitGroup
	for _, p := range c.running() {
		stopping.Go(func() { p.stop(syscall.SIGTERM) })
	}
	stopping.Wait()
}

// Measure calls run with hooks that watch the cluster. Afterwards it waits until
// the run's data has left the disk, so that the next run, on whatever system,
// finds the machine at rest.
func (c *Cluster) Measure(ctx context.Context, run func(load.Hooks) (*load.Outcome, error)) (*load.Outcome, error) {
	const slack, timeout, interval = 32 << 20, 15 * time.Second, 50 * time.Millisecond
	before := diskUsed(c.dir)
	outcome, err := run(load.Hooks{Watch: c.Watch, AwaitIdle: c.awaitIdle})
	if died := c.Err(); died != nil && ctx.Err() == nil {
		return nil, died
	}
	if err != nil {
		return nil, err
	}
	for end := time.Now().Add(timeout); diskUsed(c.dir) > before+slack && time.Now().Before(end) && ctx.Err() == nil; {
		time.Sleep(interval)
	}
	c.awaitIdle(ctx)
	return outcome, nil
}

// awaitIdle writes out dirty pages, and waits a while for the nodes to fall idle.
func (c *Cluster) awaitIdle(ctx context.Context) {
	const interval, tries, idleShare = 200 * time.Millisecond, 15, 0.15
	Flush(c.dir)
	for try := 0; try < tries && ctx.Err() == nil; try++ {
		end := c.Watch()
		time.Sleep(interval)
		if used := end(); used.BrokerCPU <= idleShare*used.Seconds {
			return
		}
	}
}

func diskUsed(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Lstat(path); err == nil { // files come and go
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return total
}
