package replication_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestMain(m *testing.M) {
	// The tests mostly wait on timers, so more of them fit than there are cores.
	if err := flag.Set("test.parallel", strconv.Itoa(3*runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// list is a state machine that remembers the start of every proposal.
type list struct {
	mu       sync.Mutex
	values   []string
	replayed int // since the last Restore
	lead     *replication.LeaderSession
	next     int64

	beforeApply func(log.Entry)
}

const valueBytes = 12

func (l *list) Restore(state []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.values, l.replayed = nil, 0
	if len(state) == 0 {
		return nil
	}
	return json.Unmarshal(state, &l.values)
}

func (l *list) Apply(e log.Entry) any {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.beforeApply != nil {
		l.beforeApply(e)
	}
	l.values = append(l.values, string(e.Data[:valueBytes]))
	l.replayed++
	return len(l.values)
}

func (l *list) Freeze() func() []byte {
	values := l.applied()
	return func() []byte {
		state, _ := json.Marshal(values)
		return state
	}
}

func (l *list) Lead(lead *replication.LeaderSession) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lead, l.next = lead, lead.NextOffset()
}

func (l *list) applied() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.values)
}

func (l *list) serving() *replication.LeaderSession {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lead == nil || !l.lead.Serving() {
		return nil
	}
	return l.lead
}

const groupID = 7

// cluster is one group on every host.
type cluster struct {
	*hosttest.Cluster
	t        *testing.T
	config   replication.GroupConfig
	groups   map[int32]*replication.Group
	machines map[int32]*list
	padding  int      // added to each value
	written  []string // the values that were committed
	serial   int
	// wrap, if set, stands between a group and its list.
	wrap func(id int32, l *list) replication.StateMachine
}

func startCluster(t *testing.T, n int, storage replication.Storage, adjust ...func(*replication.Config)) *cluster {
	t.Helper()
	c := newCluster(t, n, storage, adjust...)
	c.openAll()
	return c
}

// newCluster starts the hosts, and opens no group yet.
func newCluster(t *testing.T, n int, storage replication.Storage, adjust ...func(*replication.Config)) *cluster {
	t.Helper()
	c := &cluster{Cluster: hosttest.Start(t, n, adjust...), t: t, groups: map[int32]*replication.Group{}, machines: map[int32]*list{}}
	c.config = replication.GroupConfig{
		ID: groupID, Name: "list", Voters: c.IDs(), Storage: storage,
		Settings: replication.Settings{Limits: log.Limits{SegmentBytes: 64 << 10}},
	}
	return c
}

func (c *cluster) openAll() {
	c.t.Helper()
	for _, id := range c.IDs() {
		c.open(id)
	}
	c.leader()
}

func (c *cluster) open(id int32) {
	c.t.Helper()
	host, cfg := c.Host(id), c.config
	c.machines[id] = new(list)
	cfg.Machine, cfg.Bootstrap = c.machines[id], host.Founders()[id] == host.Folder()
	if c.wrap != nil {
		cfg.Machine = c.wrap(id, c.machines[id])
	}
	group, err := host.Open(cfg)
	if err != nil {
		c.t.Fatal(err)
	}
	c.groups[id] = group
}

func (c *cluster) restart(id int32) {
	c.t.Helper()
	c.Restart(id)
	c.open(id)
}

func (c *cluster) dir(id int32) string { return fmt.Sprintf("%s/groups/list.%d", c.Dir(id), groupID) }

// leader waits until a host serves, among the given ones or all.
func (c *cluster) leader(among ...int32) int32 {
	c.t.Helper()
	if len(among) == 0 {
		among = c.IDs()
	}
	var at int
	wait.For(c.t, "a leader", func() bool {
		at = slices.IndexFunc(among, func(id int32) bool { return c.machines[id].serving() != nil })
		return at >= 0
	})
	return among[at]
}

// others returns the ids but one.
func (c *cluster) others(id int32) []int32 {
	return slices.DeleteFunc(c.IDs(), func(other int32) bool { return other == id })
}

func (c *cluster) propose(id int32) (string, *replication.Proposal, error) {
	c.serial++
	value, m := fmt.Sprintf("%0*d", valueBytes, c.serial), c.machines[id]
	e := log.Entry{Data: append([]byte(value), make([]byte, c.padding)...), Time: -1}
	m.mu.Lock()
	lead := m.lead
	if c.config.Storage == replication.RecordLog {
		e.Offset, e.Count = m.next, 1
		m.next++
	}
	m.mu.Unlock()
	p, err := lead.Propose(e)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil && m.lead == lead {
		m.next -= int64(e.Count)
	}
	return value, p, err
}

// write commits n values, through any handover.
func (c *cluster) write(n int, among ...int32) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	defer cancel()
	for n > 0 {
		leader := c.leader(among...)
		var proposals []*replication.Proposal
		for ; n > 0; n-- {
			value, p, err := c.propose(leader)
			if err != nil {
				break
			}
			proposals, c.written = append(proposals, p), append(c.written, value)
		}
		for _, p := range proposals {
			if _, err := p.Committed(ctx, 0); err != nil {
				c.t.Fatalf("a write to host %d failed: %v", leader, err)
			}
		}
	}
}

// converge waits until the given hosts, or all, have applied what was written.
func (c *cluster) converge(ids ...int32) {
	c.t.Helper()
	if len(ids) == 0 {
		ids = c.IDs()
	}
	for _, id := range ids {
		var got []string
		wait.For(c.t, fmt.Sprintf("host %d to apply the %d values written", id, len(c.written)), func() bool {
			got = c.machines[id].applied()
			return len(got) >= len(c.written)
		})
		if !slices.Equal(got, c.written) {
			c.t.Fatalf("host %d applied %v, want %v", id, got, c.written)
		}
	}
}

func (c *cluster) awaitInSync(n int) {
	c.t.Helper()
	wait.For(c.t, fmt.Sprintf("%d replicas in sync", n), func() bool {
		lead := c.machines[c.leader()].serving()
		return lead != nil && len(lead.InSync()) == n
	})
}

// stored returns a replica's proposals by offset.
func (c *cluster) stored(id int32) map[int64]string {
	c.t.Helper()
	var segments *log.Log
	wait.For(c.t, "the replica to run", func() bool { segments = c.groups[id].Log(); return segments != nil })
	return valuesOf(c.t, segments)
}

func valuesOf(t *testing.T, segments *log.Log) map[int64]string {
	t.Helper()
	values := map[int64]string{}
	bounds := segments.Bounds()
	for from := bounds.FirstOffset; ; {
		var v log.View
		if err := segments.ReadOffset(&v, from, bounds.NextOffset, 1<<20); err != nil {
			t.Fatal(err)
		}
		n := len(v.Entries)
		for _, e := range v.Entries {
			values[e.Offset], from = string(e.Data[:valueBytes]), e.Offset+1
		}
		if v.Release(); n == 0 {
			return values
		}
	}
}

// shortly is a context for a wait that is expected not to succeed.
func shortly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func forEachStorage(t *testing.T, test func(*testing.T, replication.Storage)) {
	t.Parallel()
	for name, storage := range map[string]replication.Storage{
		"records": replication.RecordLog, "state": replication.StateLog, "bolt": replication.BoltLog,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, storage)
		})
	}
}

// never fails the test if something happens within d. It needs hosttest.OnVirtualTime.
func never(t *testing.T, d time.Duration, what string, happened func() bool) {
	t.Helper()
	for until := time.Now().Add(d); time.Now().Before(until); time.Sleep(10 * time.Millisecond) {
		if synctest.Wait(); happened() {
			t.Fatal(what)
		}
	}
}

// electionsTime is enough for several elections, with every voter's rank delay.
const electionsTime = 5 * time.Second

func (c *cluster) expectNoLeader(among ...int32) {
	c.t.Helper()
	never(c.t, electionsTime, fmt.Sprintf("one of the hosts %v leads", among), func() bool {
		return slices.ContainsFunc(among, func(id int32) bool { return c.machines[id].serving() != nil })
	})
}
