// Package proctest runs real `raftwood serve` processes for tests and
// benchmarks, so that they can be killed and measured from outside.
package proctest

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/wait"
)

// Cluster is a set of brokers with ids from 1. Methods that start or stop a
// broker may fail the test, and must be called from its goroutine.
type Cluster struct {
	t            testing.TB
	root, binary string
	nodes        []*node
}

type node struct {
	addr, dir string
	binary    string
	args      []string
	output    transcript // of every run
	run       *process   // the latest; nil before the first
	mayExit   bool
}

// Start runs n brokers on free loopback ports, and returns once all serve and
// know of each other. They are killed and their data deleted when the test ends.
func Start(t testing.TB, n int, extraFlags ...string) *Cluster {
	t.Helper()
	c := New(t, n, extraFlags...)
	for _, id := range c.IDs() {
		c.Launch(id)
	}
	c.AwaitAll()
	return c
}

// New is Start without running any broker yet.
func New(t testing.TB, n int, extraFlags ...string) *Cluster {
	t.Helper()
	program, err := buildUnchanged()
	if err != nil {
		t.Fatal(err)
	}
	return program.New(t, n, extraFlags...)
}

// New returns a cluster of n brokers that run p, none of them running yet.
func (p Program) New(t testing.TB, n int, extraFlags ...string) *Cluster {
	t.Helper()
	root := t.TempDir()
	c := &Cluster{t: t, root: root, binary: p.install(t, root)}
	var raftAddrs, peers []string
	for i := range n {
		raftAddrs = append(raftAddrs, ReserveAddr(t))
		peers = append(peers, fmt.Sprintf("%d=%s", i+1, raftAddrs[i]))
	}
	for i := range n {
		id := c.Add()
		if n > 1 {
			c.AddFlags(id, "--raft", raftAddrs[i], "--peers", strings.Join(peers, ","))
		}
		c.AddFlags(id, extraFlags...)
	}
	t.Cleanup(c.close)
	return c
}

// StartWithStore is Start for brokers that share an object store, whose folder it returns.
// A broker from Add needs the flag --object-store too.
func StartWithStore(t testing.TB, n int, extraFlags ...string) (c *Cluster, storeDir string) {
	t.Helper()
	storeDir = t.TempDir()
	return Start(t, n, append([]string{"--object-store", storeDir}, extraFlags...)...), storeDir
}

// Add returns the id of one more broker, which is not running and has no peers.
func (c *Cluster) Add() int32 {
	id := int32(len(c.nodes) + 1)
	nd := &node{binary: c.binary, addr: ReserveAddr(c.t), dir: filepath.Join(c.root, fmt.Sprint("broker-", id))}
	nd.args = []string{"serve", "--id", fmt.Sprint(id), "--data", nd.dir, "--listen", nd.addr}
	c.nodes = append(c.nodes, nd)
	return id
}

// Install has a broker's later runs use another build.
func (c *Cluster) Install(id int32, p Program) { c.nodes[id-1].binary = p.install(c.t, c.t.TempDir()) }

// AllowExit lets a broker end by itself from now on.
func (c *Cluster) AllowExit(id int32) { c.nodes[id-1].mayExit = true }

// Exited reports whether a broker's latest run has ended.
func (c *Cluster) Exited(id int32) bool { return c.nodes[id-1].run.ended() }

// AddFlags gives a broker's later runs more flags. One with a value replaces an earlier
// one of its name.
func (c *Cluster) AddFlags(id int32, flags ...string) {
	c.nodes[id-1].args = withFlags(c.nodes[id-1].args, flags)
}

// RemoveFlag takes a flag and its value from a broker's later runs, if they have it.
func (c *Cluster) RemoveFlag(id int32, name string) {
	nd := c.nodes[id-1]
	if at := slices.Index(nd.args, name); at >= 0 {
		nd.args = slices.Delete(nd.args, at, at+2)
	}
}

func withFlags(args, flags []string) []string {
	for i := 0; i < len(flags); i++ {
		at := slices.Index(args, flags[i])
		if at >= 0 && strings.HasPrefix(flags[i], "--") && i+1 < len(flags) && !strings.HasPrefix(flags[i+1], "--") {
			i++
			args[at+1] = flags[i]
		} else {
			args = append(args, flags[i])
		}
	}
	return args
}

// IDs lists the brokers, running or not.
func (c *Cluster) IDs() []int32 {
	ids := make([]int32, len(c.nodes))
	for i := range ids {
		ids[i] = int32(i + 1)
	}
	return ids
}

// Addrs lists the client addresses, broker 1's first. They survive restarts.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.nodes))
	for i, nd := range c.nodes {
		addrs[i] = nd.addr
	}
	return addrs
}

// PID is the process id of the broker's latest run.
func (c *Cluster) PID(id int32) int { return c.nodes[id-1].run.cmd.Process.Pid }

// Binary is the path of the program that the cluster was made with.
func (c *Cluster) Binary() string { return c.binary }

// Dir is the broker's data folder.
func (c *Cluster) Dir(id int32) string { return c.nodes[id-1].dir }

// Output is all that the broker has printed, over all its runs.
func (c *Cluster) Output(id int32) string { return c.nodes[id-1].output.String() }

// Launch runs a stopped broker without waiting for it to serve.
func (c *Cluster) Launch(id int32) {
	c.t.Helper()
	nd := c.nodes[id-1]
	if nd.run != nil && !nd.run.ended() {
		c.t.Fatalf("broker %d is already running", id)
	}
	run, err := spawn(nd.binary, nd.args, &nd.output)
	if err != nil {
		c.t.Fatalf("start broker %d: %v", id, err)
	}
	nd.run = run
}

// Await returns once a launched broker serves.
func (c *Cluster) Await(id int32) {
	c.t.Helper()
	if err := c.nodes[id-1].run.awaitServing(); err != nil {
		c.t.Fatalf("broker %d: %v", id, err)
	}
}

// Serving reports whether a launched broker has begun to serve. It gives an
// error if the broker has ended by itself.
func (c *Cluster) Serving(id int32) (bool, error) {
	run := c.nodes[id-1].run
	if run.ended() && !run.stopped {
		return false, fmt.Errorf("broker %d ended by itself: %v", id, run.cmd.ProcessState)
	}
	select {
	case <-run.serving:
		return !run.stopped, nil
	default:
		return false, nil
	}
}

// Signal sends a signal that does not end the broker, such as SIGSTOP.
func (c *Cluster) Signal(id int32, signal syscall.Signal) {
	c.t.Helper()
	if err := c.nodes[id-1].run.cmd.Process.Signal(signal); err != nil {
		c.t.Fatalf("signal broker %d: %v", id, err)
	}
}

// AwaitAll returns once every broker serves, and tells clients of all the others.
func (c *Cluster) AwaitAll() {
	c.t.Helper()
	for _, id := range c.IDs() {
		c.Await(id)
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...))
	if err != nil {
		c.t.Fatal(err)
	}
	defer client.Close()
	for _, seed := range client.SeedBrokers() {
		wait.For(c.t, "the brokers to know of each other", func() bool {
			req := kmsg.NewPtrMetadataRequest()
			req.Topics = []kmsg.MetadataRequestTopic{}
			resp, err := req.RequestWith(c.t.Context(), seed)
			return err == nil && len(resp.Brokers) == len(c.nodes)
		})
	}
}

// Restart runs a stopped broker again, and returns once it serves.
func (c *Cluster) Restart(id int32) {
	c.t.Helper()
	c.Launch(id)
	c.Await(id)
}

// Kill sends SIGKILL, and returns once the broker has gone.
func (c *Cluster) Kill(id int32) {
	c.t.Helper()
	if _, err := c.nodes[id-1].run.stop(syscall.SIGKILL); err != nil && !c.nodes[id-1].mayExit {
		c.t.Fatalf("kill broker %d: %v", id, err)
	}
}

// Terminate sends SIGTERM, and returns once the broker has exited with status 0.
func (c *Cluster) Terminate(id int32) {
	c.t.Helper()
	state, err := c.nodes[id-1].run.stop(syscall.SIGTERM)
	if err != nil {
		c.t.Fatalf("terminate broker %d: %v", id, err)
	}
	if !state.Success() {
		c.t.Fatalf("broker %d answered SIGTERM with %v", id, state)
	}
}

// close also fails the test if a broker ended by itself, which the others
// might have hidden.
func (c *Cluster) close() {
	for i, nd := range c.nodes {
		if nd.run == nil {
			continue
		}
		if nd.run.stopped && nd.run.ended() {
			continue
		}
		if _, err := nd.run.stop(syscall.SIGKILL); err != nil && !nd.mayExit {
			c.t.Errorf("broker %d: %v", i+1, err)
		}
	}
	if c.t.Failed() {
		for i, nd := range c.nodes {
			c.t.Logf("output of broker %d:\n%s", i+1, nd.output.excerpt())
		}
	}
}
