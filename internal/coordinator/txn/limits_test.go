package txn

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// smallShard holds about 15 ids.
const smallShard = 8 << 10

func startSmallCluster(t *testing.T) *cluster {
	c := newCluster(t, smallShard)
	wait.For(t, "the preferred leader", func() bool { return c.leader() == 1 })
	return c
}

func (c *cluster) init(id string, from state.Producer) (state.Producer, error) {
	return ask(c, func(m *Coordinator) (state.Producer, error) {
		s, err := m.Init(c.t.Context(), id, from, state.Start{Timeout: minute})
		return s.Producer, err
	})
}

// open gives an id a transaction in one partition.
func (c *cluster) open(id string, partition state.Partition) (state.Producer, error) {
	p, err := c.init(id, state.NoProducer)
	if err != nil {
		return p, err
	}
	return ask(c, func(m *Coordinator) (state.Producer, error) {
		_, err := m.Confirm(c.t.Context(), Claim{ID: id, Producer: p, Partitions: []state.Partition{partition}, Add: true})
		return p, err
	})
}

func (c *cluster) end(id string, p state.Producer) error {
	_, err := ask(c, func(m *Coordinator) (state.Producer, error) { return m.End(c.t.Context(), id, p, true, true) })
	return err
}

// churn uses a new id for each of some transactions.
func (c *cluster) churn(prefix string, count int) {
	c.t.Helper()
	for i := range count {
		name := fmt.Sprintf("%s-%02d", prefix, i)
		p, err := c.open(name, near)
		c.want(err, nil)
		c.want(c.end(name, p), nil)
	}
}

func (c *cluster) stored() []string {
	return slices.Sorted(maps.Keys(c.members[c.leader()-1].shards.Store(0).All()))
}

func TestTheLongestIdleIDsMakeRoom(t *testing.T) {
	c := startSmallCluster(t)
	c.farDown.Store(true)
	open, err := c.open("open", near)
	c.want(err, nil)
	ending, err := c.open("ending", far)
	c.want(err, nil)
	c.want(c.end("ending", ending), nil)
	steady, err := c.init("steady", state.NoProducer)
	c.want(err, nil)
	for round := range 8 {
		c.churn(fmt.Sprint("task-", round), 4)
		steady, err = c.init("steady", steady)
		c.want(err, nil)
		if round == 5 {
			c.Stop(1) // its successor must know the order
		}
	}

	ids := c.stored()
	kept := func(id string) bool { return slices.Contains(ids, id) }
	if len(ids) < 10 || len(ids) > 15 || !kept("open") || !kept("ending") || !kept("task-6-00") || kept("task-4-03") {
		t.Fatalf("the shard holds %q", ids)
	}
	c.want(c.end("open", open), nil)
	c.farDown.Store(false)
	if !c.awaitMarker(far).Commit {
		t.Fatal("the decided transaction was not committed")
	}
}

func TestAZombieOfADroppedIDCanDoNothing(t *testing.T) {
	c := startSmallCluster(t)
	zombie, err := c.init(id, state.NoProducer)
	c.want(err, nil)
	_, err = c.init(id, state.NoProducer)
	c.want(err, nil)
	c.churn("task", 20)
	check := func() {
		t.Helper()
		_, err := c.add(zombie, far)
		c.want(err, kerr.InvalidProducerIDMapping)
		_, err = c.commit(zombie)
		c.want(err, kerr.InvalidProducerIDMapping)
		_, err = c.init(id, zombie) // which is how clients recover from those
		c.want(err, kerr.ProducerFenced)
	}
	check()
	successor := c.begin(minute)
	check()
	_, err = c.commit(successor)
	c.want(err, nil)
}

func TestAShardFullOfOpenTransactionsKeepsServingItsIDs(t *testing.T) {
	c := startSmallCluster(t)
	p := c.begin(minute)
	var err error
	for i := 0; err == nil && i < 20; i++ {
		_, err = c.open(fmt.Sprint(i), near)
	}
	c.want(err, kerr.PolicyViolation)
	next, err := c.commit(p)
	c.want(err, nil)
	_, err = c.add(next, near)
	c.want(err, nil)
}

func TestBadIDsAreRefused(t *testing.T) {
	c := startCluster(t)
	for _, name := range []string{"", "\xff", strings.Repeat("x", maxIDBytes+1)} {
		_, err := c.init(name, state.NoProducer)
		c.want(err, kerr.InvalidRequest)
	}
}

func TestANewClientMayLeaveItsProducerIDZero(t *testing.T) {
	c := startCluster(t)
	p, err := c.init(id, state.Producer{})
	if c.want(err, nil); p.ID <= 0 {
		t.Fatalf("it was given %v", p)
	}
}
